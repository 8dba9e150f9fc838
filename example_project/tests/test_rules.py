from datetime import timedelta
from decimal import Decimal

import pytest

from crumb.orders import find_order
from crumb.rules import can_cancel, refund


def test_refund_cannot_exceed_the_order_total():
    assert refund(Decimal(60), order_total=Decimal(45)) == 45
    assert refund(Decimal(10), order_total=Decimal(45)) == 10


def test_refunds_together_cannot_exceed_the_order_total():
    assert refund(Decimal(30), order_total=Decimal(45), refunded_before=Decimal(30)) == 15


def test_refund_cannot_be_negative():
    with pytest.raises(ValueError, match="negative"):
        refund(Decimal(-1), order_total=Decimal(45))


def test_cancelling_a_hamper_takes_48_hours_notice():
    assert can_cancel("hamper", timedelta(hours=48))
    assert not can_cancel("hamper", timedelta(hours=47, minutes=59))


def test_customers_see_only_their_own_orders():
    assert find_order(1042, "c-1")["status"] == "being packed"
    assert find_order(1042, "c-2") is None
