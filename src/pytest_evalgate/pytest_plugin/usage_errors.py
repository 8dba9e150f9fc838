"""Our usage errors as pytest's, which it prints without a stack trace."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_evalgate.errors import UsageError


@contextmanager
def as_pytest_usage_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        from pytest_evalgate.masking import mask
        from pytest_evalgate.report.escape import console_text

        raise pytest.UsageError(console_text(mask(str(error)))) from None
