"""Tell the project's own functions and files from those of libraries.

Ordinary pytest runs may import this, so it imports nothing heavy.
"""

import inspect
import os
import sysconfig
from annotationlib import Format
from collections.abc import Callable
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def is_in_a_library(path: str) -> bool:
    return (path + os.sep).startswith(_LIBRARY_FOLDERS) or "site-packages" in path


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        # An annotation may name something that is imported only for type checkers.
        return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
    except TypeError, ValueError:  # it is built in
        return []
