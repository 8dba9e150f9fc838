"""Blame and coverage. Both ask whether a case passes with a variant of the files. Start at `variants.py`."""
