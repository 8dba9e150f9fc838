"""Calling the app: targets, concurrent attempts, timeouts and the judge. Start at `attempt.py`."""
