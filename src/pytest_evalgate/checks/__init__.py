"""Grading: does this reply meet this case's checks?

Start at `grader.py`. Nothing here calls the app or a model, so the same reply always gets the same grade.
"""
