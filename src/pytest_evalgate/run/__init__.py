"""One run: plan it, call the app, decide, and record. `run.py` has the order."""
