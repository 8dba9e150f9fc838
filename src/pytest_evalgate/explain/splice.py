"""Edits to files, held in memory until a scratch copy needs them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

# The text of each file that differs from the user's, by its path from the project's root. None deletes it.
Variant = Mapping[str, str | None]

UNCHANGED: Variant = {}


class Splice(NamedTuple):
    """Put `text` in place of a stretch of a file."""

    file: str
    start: int
    end: int
    text: str
    order: int = 0  # among those at the same place


def apply_splices(splices: Iterable[Splice], texts: Mapping[str, str]) -> dict[str, str]:
    """`texts` are the files as they are now. Returns those that change."""
    by_file = defaultdict(list)
    for splice in sorted(splices, key=lambda splice: (splice.start, splice.end, splice.order)):
        by_file[splice.file].append(splice)
    return {file: _spliced(texts[file], in_order) for file, in_order in by_file.items()}


def _spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces = []
    position = 0
    for splice in splices:
        pieces.append(text[position : splice.start])  # empty where two deletions share the space between them
        pieces.append(splice.text)
        position = max(position, splice.end)
    pieces.append(text[position:])
    return "".join(pieces)


def as_text(content: bytes) -> str:
    """Whatever the encoding, `as_bytes` gives the same bytes back."""
    return content.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_text(path: Path) -> str:
    return as_text(path.read_bytes())
