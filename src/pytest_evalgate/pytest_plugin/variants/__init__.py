"""The second pytest process, in which blame and coverage run the app on a scratch copy."""
