"""Check a reply against a case. Each failed check says what was expected and what came. Start at `grader.py`."""
