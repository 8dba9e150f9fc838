"""The object that may hold a JSON or YAML file's list of cases."""

from typing import Any

from pytest_evalgate.suite.field_names import CASE_FIELDS
from pytest_evalgate.suite.readers.rows import BadFile

_HARMLESS = {"id", "note", "metadata"}  # as labels of the file


def check_wrapper(document: Any) -> None:
    """Its other keys are not read, so none may look as if it applied to the cases."""
    if isinstance(document, dict) and ("tests" in document or "defaultTest" in document) and "cases" not in document:
        raise BadFile(1, "this looks like a promptfoo file. Convert it with `pytest-evalgate import FILE`.")
    if not isinstance(document, dict) or not isinstance(document.get("cases"), list):
        raise BadFile(1, "this is no list of cases. Write a list, or put one under the key `cases`.")
    for key, value in document.items():
        if value is not None and key in (*CASE_FIELDS, "every_case") and key not in _HARMLESS:
            raise BadFile(1, f"'{key}' has no effect beside `cases`. Put it into each case, or use the settings.")
