"""Give a file's fields our names, as the `rename` and `extra` settings say.

That lets a team keep the files that another tool wrote, unchanged.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_evalgate.project.case import CASE_FIELDS, NESTED_FIELDS
from pytest_evalgate.util.errors import UsageError

_ABSENT: Any = object()


def dotted_names(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `inputs.question = "input"` as a table inside a table, unless the name is in quotes."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= dotted_names(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


@dataclass(frozen=True)
class Renaming:
    """Names on both sides may be dotted paths."""

    names: Mapping[str, str]  # from theirs to ours
    extra: Collection[str]

    def apply(self, written: dict[str, Any], convert: Callable[[str, Any], Any] | None = None) -> dict[str, Any]:
        """`convert` gets each value with our name for it."""
        fields: dict[str, Any] = {}
        extra_values = {}
        for name, value in self._with_paths_lifted(written).items():
            if name in self.extra:
                extra_values[name] = value
                continue
            our_name = self.names.get(name, name)
            if fields.get(our_name) is None:
                fields[our_name] = convert(our_name, value) if convert else value
            elif value is not None:
                raise UsageError(f"two fields mean '{our_name}' after `rename`. Keep one.")
        fields = _nested(fields)

        metadata = fields.get("metadata") or {}
        if extra_values and isinstance(metadata, dict):
            for name in extra_values:
                if name in metadata:
                    raise UsageError(f"'{name}' is both a field and in `metadata`. Keep one.")
            fields["metadata"] = metadata | extra_values
        return fields

    def _with_paths_lifted(self, written: dict[str, Any]) -> dict[str, Any]:
        """Each value that a dotted name leads to is taken out of its place, and stands under that name."""
        lifted = {}
        for path in (*self.names, *self.extra):
            if "." in path and path not in written:
                value, written = _take(written, path.split("."))
                if value is not _ABSENT:
                    lifted[path] = value
        for name in {path.partition(".")[0] for path in lifted} - {*self.names, *self.extra, *CASE_FIELDS}:
            if isinstance(written.get(name), dict):  # so that a message can name what is left of it
                lifted |= dotted_names(written.pop(name), f"{name}.")
        return written | lifted


def _take(data: Any, path: list[str]) -> tuple[Any, Any]:
    """The value at the path, and a copy of the data without it. What that leaves empty goes too."""
    key, *rest = path
    if isinstance(data, list):
        data_by_index = {str(index): item for index, item in enumerate(data)}
        value, left = _take(data_by_index, path)
        return value, data if value is _ABSENT else left
    if not isinstance(data, dict) or key not in data:
        return _ABSENT, data

    left = dict(data)
    value = left.pop(key)
    if rest and value is not None:
        value, left_inside = _take(value, rest)
        if left_inside:
            left[key] = left_inside
    return value, left


def _nested(fields: dict[str, Any]) -> dict[str, Any]:
    """`quarantine.until` goes into `quarantine`."""
    for name in [name for name in fields if "." in name]:
        field, _, key = name.partition(".")
        if field not in NESTED_FIELDS:
            continue
        whole = fields.get(field) or {}
        if not isinstance(whole, dict) or key in whole:
            raise UsageError(f"both '{field}' and '{name}' are given. Keep one.")
        fields[field] = whole | {key: fields.pop(name)}
    return fields
