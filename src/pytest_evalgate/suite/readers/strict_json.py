"""JSON as every kind of case file must write it."""

from typing import Any


def parse_json(content: bytes) -> Any:
    """Raises a `ValueError` for NaN too, and for a duplicate key, which would hide a check."""
    import jiter

    return jiter.from_json(content, allow_inf_nan=False, catch_duplicate_keys=True)
