"""The part that knows pytest: selection, items, ordering, xdist and the end of the session."""
