"""A reply is hostile text. These make it inert in a terminal, a workflow log and Markdown."""

import re
import sys

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]~$<>&|@\n]|(?<![^\W_])_|_(?![^\W_])|#(?=[\w#])|:(?=//)|(?<=www)\.", re.I)
# A zero-width space keeps GitHub from seeing a mention, an address or an issue number.
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "|": "&#124;", ":": "&#58;", ".": "&#46;", "\n": "<br>"}
_ENTITIES |= {"@": "@&#8203;", "#": "#&#8203;"}


def visible(text: str) -> str:
    """One line, with control characters spelt out. `##[` starts a workflow command anywhere in a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text).replace("##[", "## [")


def for_console(line: str) -> str:
    """A line that the console can encode, and that doesn't start with a workflow command."""
    if not line.isascii():
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        line = line.encode(encoding, "backslashreplace").decode(encoding)
    return line.replace("::", "| ::", 1) if line.lstrip().startswith("::") else line


def block(text: str) -> str:
    """Many lines for the terminal."""
    return "\n".join(for_console(visible(line)) for line in text.expandtabs(4).splitlines())


def markdown(text: str) -> str:
    """Inline text, safe in a table cell or after a list marker."""
    lines = "\n".join(map(visible, text.replace("\r\n", "\n").split("\n")))
    escaped = _MARKDOWN.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), lines)
    return re.sub(r"^\s*(\d*)([-+#=]|(?<=\d)[.)](?= ))", r"\1\\\2", escaped) if len(escaped) > 1 else escaped


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
