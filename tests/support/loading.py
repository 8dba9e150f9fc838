"""Load a suite from the given files, in a folder that is thrown away."""

import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from pytest_evalgate.project.digest import case_meaning, fingerprint
from pytest_evalgate.project.loader import load_suite
from pytest_evalgate.project.settings import load_settings
from pytest_evalgate.util.errors import UsageError
from support.values import TODAY


def load(files, folder="app", **table):
    with tempfile.TemporaryDirectory() as parent:
        root = Path(parent, folder)
        for name, content in (files if isinstance(files, dict) else {"cases.jsonl": files}).items():
            (root / "evals" / name).parent.mkdir(parents=True, exist_ok=True)
            (root / "evals" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_suite(root, load_settings(table, "pyproject.toml"), TODAY)


def refusal(files, **table):
    with pytest.raises(UsageError) as caught:
        load(files, **table)
    return str(caught.value)


def digests(suite):
    return {name: fingerprint(case_meaning(entry.case, defaultdict(str))) for name, entry in suite.entries.items()}
