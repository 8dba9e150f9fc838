"""The reasons to block a run: before any call, for the app's results, and for gaps in the evidence."""
