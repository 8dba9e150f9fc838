"""A check that can't be decided."""


class CheckError(Exception):
    """It makes the attempt an error: neither a pass nor a failure."""
