"""Make attempts: call the app, within its timeout, and grade what it returns. Start at `attempt.py`."""
