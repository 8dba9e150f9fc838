"""The only part that knows pytest. It selects cases, calls `evaluate`, and reports. Start at `session_run.py`."""
