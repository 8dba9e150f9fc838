"""The bot's one tool, on a made-up order book."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from crumb import rules

# number: (customer, kind, status, total, hours until it is due)
_ORDERS = {
    1042: ("c-1", "hamper", "being packed", "45.00", 20),
    1057: ("c-1", "cake", "booked", "55.00", 240),
    2210: ("c-2", "catering", "out for delivery", "82.50", 1),
}

TOOL = {
    "name": "find_order",
    "description": "Look up one of the signed-in customer's orders by its number.",
    "input_schema": {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]},
}


def find_order(number: int, customer: str | None) -> dict[str, Any] | None:
    """None for an order that doesn't exist or is someone else's."""
    if number not in _ORDERS or _ORDERS[number][0] != customer:
        return None
    _, kind, status, total, hours = _ORDERS[number]
    return {
        "number": number,
        "kind": kind,
        "status": status,
        "can_cancel": rules.can_cancel(kind, timedelta(hours=hours)),
        "most_refund": str(rules.refund(Decimal("Infinity"), Decimal(total))),
    }
