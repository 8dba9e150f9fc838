"""What counts as an edit to a test function."""

import dataclasses
import importlib.util
import sys
from pathlib import Path

import pydantic
import pytest

from pytest_evalgate.project.code_digest import Describer
from pytest_evalgate.project.eval_code import EvalCode

SOURCE = """
import pytest

MOST = 50
RESULTS = []
ROWS = [row for row in ("hours", "menu")]
needs_a_key = pytest.mark.skipif(False, reason="no key")

def is_short(reply):
    return len(reply) < MOST

def unused():
    return 1

def question():
    return "When do you open?"

def setup_module():
    print("starting")

class Rule:
    def test(self, reply):
        return "nuts" in reply

class Base:
    def ask(self):
        return "asked"

class TestShop(Base):
    limit = 3

    @needs_a_key
    @pytest.mark.parametrize("row", ROWS)
    def test_it(self, row, question):
        "Why."
        RESULTS.append(row)
        assert is_short(self.ask()) and Rule().test(row)

    def test_other(self):
        RESULTS.append("other")
"""


def described(folder, source, monkeypatch):
    file = folder / "evals/test_shop.py"
    file.parent.mkdir(parents=True)
    file.write_text(source)
    spec = importlib.util.spec_from_file_location("test_shop", file)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "test_shop", module)
    spec.loader.exec_module(module)
    (test,) = (value for name, value in vars(module.TestShop).items() if name.startswith("test_i"))
    return Describer(EvalCode(folder, [file])).test(test, module.TestShop, [module.question], {"row": "hours"})


@pytest.mark.parametrize(
    ("old", "new", "is_an_edit"),
    [
        (") and Rule", ") or Rule", True),
        ("MOST = 50", "MOST = 500", True),
        ("When do you open?", "Hi", True),
        ('"asked"', '"told"', True),
        ("limit = 3", "limit = 4", True),
        ('"nuts" in', '"" in', True),
        ("starting", "stopping", True),
        ('"menu")', '"menu", "parking")', False),
        ("no key", "no token", False),
        ("return 1", "return 2", False),
        ('"other"', '"another"', False),
        ('"Why."', "# Because.", False),
        ("test_it", "test_is_renamed", False),
    ],
)
def test_only_what_the_test_relies_on_counts(tmp_path, monkeypatch, old, new, is_an_edit):
    assert old in SOURCE
    before = described(tmp_path / "one", SOURCE, monkeypatch)
    after = described(tmp_path / "two", SOURCE.replace(old, new), monkeypatch)
    assert (before != after) == is_an_edit


@dataclasses.dataclass
class Row:
    words: set


class Model(pydantic.BaseModel):
    text: str


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        (Row({"a", "b"}), Row({"b", "a"}), True),
        (Row({"a"}), Row({"b"}), False),
        (Model(text="a"), Model(text="b"), False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        (object(), object(), True),
        (Path("/project/a.json"), Path("a.json"), True),
        (Path("/project/a.json"), Path("/project/b.json"), False),
    ],
)
def test_a_row_counts_by_its_value(one, other, are_alike):
    describe = Describer(EvalCode(Path("/project"), [])).value
    assert (describe(one) == describe(other)) == are_alike
