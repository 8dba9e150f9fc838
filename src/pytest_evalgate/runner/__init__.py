"""Calling the app: targets, concurrent attempts, deadlines and the judge."""
