"""The `pytest-evalgate` command, for the jobs that need no pytest run."""
