"""How long each kind of case file takes to load, and a promptfoo file to import, at two sizes.

uv run python benchmarks/readers.py
"""

import csv
import datetime
import io
import json
import tempfile
import time
from pathlib import Path

from harness import sized
from tabulate import tabulate

from pytest_evalgate.cli.promptfoo.command import import_promptfoo
from pytest_evalgate.project.loader import load_suite
from pytest_evalgate.project.settings import load_settings

SIZES = (sized(10_000), sized(100_000))


def as_csv(cases):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(cases[0]))
    writer.writeheader()
    writer.writerows(cases)
    return out.getvalue()


def as_yaml(cases):
    return "".join("- " + "\n  ".join(f"{name}: {value}" for name, value in case.items()) + "\n" for case in cases)


WRITERS = {
    "jsonl": lambda cases: "\n".join(map(json.dumps, cases)),
    "csv": as_csv,
    "json": lambda cases: json.dumps(cases, indent=2),
    "yaml": as_yaml,
}


def seconds_to_load(suffix, size, root):
    cases = [
        {"id": f"c{n}", "input": f"Is the caf\xe9 open on day {n}?", "must_contain": "9 to 5"} for n in range(size)
    ]
    (root / f"cases.{suffix}").write_text(WRITERS[suffix](cases), encoding="utf-8")
    settings = load_settings({"cases": [f"cases.{suffix}"]}, "the benchmark")
    began = time.process_time()
    assert len(load_suite(root, settings, datetime.date(2027, 1, 1)).entries) == size
    return time.process_time() - began


def seconds_to_import(_, size, root):
    (root / "tests.csv").write_text(as_csv([{"q": f"Day {n}?", "__expected": "contains: 9"} for n in range(size)]))
    began = time.process_time()
    assert import_promptfoo(root / "tests.csv", root).cases == size
    return time.process_time() - began


def timed(measure, kind, size):
    with tempfile.TemporaryDirectory() as folder:
        return measure(kind, size, Path(folder))


if __name__ == "__main__":
    rows = []
    for kind, measure in (dict.fromkeys(WRITERS, seconds_to_load) | {"import": seconds_to_import}).items():
        timed(measure, kind, 10)  # imports the libraries
        rows.append([kind, *(f"{timed(measure, kind, size):.2f} s" for size in SIZES)])
    print(tabulate(rows, ["file", *(f"{size:,} cases" for size in SIZES)], "github"))
