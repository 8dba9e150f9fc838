"""The `.evalgate/` folder. Imports nothing heavy."""

import os
from pathlib import Path


class OutputFolder:
    """The paths of the files that a run leaves."""

    def __init__(self, project_root: Path) -> None:
        self.path = project_root / ".evalgate"
        self.verdict = self.path / "verdict.json"
        self.evidence = self.path / "evidence.jsonl"
        self.summary = self.path / "eval_summary.md"
        self.html_report = self.path / "report.html"
        self.database = self.path / "store.sqlite"

    def delete_last_run(self) -> None:
        for path in (self.verdict, self.evidence, self.summary, self.html_report):
            path.unlink(missing_ok=True)

    def create(self) -> None:
        self.path.mkdir(exist_ok=True)
        (self.path / ".gitignore").write_text("*\n")


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(text.encode(errors="replace"))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
