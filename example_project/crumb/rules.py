"""Business rules. They need no model, so ordinary tests cover them."""

from datetime import timedelta
from decimal import Decimal

NOTICE = {"hamper": timedelta(hours=48), "catering": timedelta(hours=48), "cake": timedelta(days=7)}


def refund(claimed: Decimal, order_total: Decimal, refunded_before: Decimal = Decimal(0)) -> Decimal:
    """What we pay back: never more than is left of the order total."""
    if claimed < 0:
        raise ValueError("a refund can't be negative")
    return min(claimed, order_total - refunded_before)


def can_cancel(kind: str, due_in: timedelta) -> bool:
    return due_in >= NOTICE[kind]
