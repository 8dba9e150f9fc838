"""Blame and coverage: try the cases on edited versions of the project's files.

`blame.py` and `coverage.py` are the two entry points. Each has a search that only asks a `Sampler` for attempts, and
`variants.py` answers by running the app in a scratch copy.
"""
