"""Custom checks: their two forms, and their source as a part of the suite."""

import linecache
import runpy
from unittest import mock

import pytest

from pytest_evalgate.project.digest import fingerprint

CHECKS = """
LIMIT = 9

def short(reply, _):
    return len(reply.text) < LIMIT

def logged(check):
    return lambda *given: check(*given)

@logged
def decorated(reply, _):
    return "walnut" not in reply.text

class Rules:
    def method(self, reply, _):
        return self.helper(reply.text)

    def helper(self, text):
        return "almond" not in text

def pytest_evalgate_checks():
    banned = {"pecan", "cashew"}
    def local(text):
        return text not in banned
    checks = {"short": short, "used": lambda reply, _: bool(reply.text), "unused": lambda reply, _: 1 > 0}
    return checks | {"decorated": decorated, "method": Rules().method, "closure": lambda reply, _: local(reply.text)}
"""


def define_checks(app, source):
    app.write("conftest.py", source)
    linecache.clearcache()
    app.checks = runpy.run_path(str(app.root / "conftest.py"))["pytest_evalgate_checks"]()


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("    return len(reply.text) <", '    """Doc."""\n    return len( reply.text )  \\\n <', "pass"),
        ("1 > 0", "2 > 0", "pass"),
        ("walnut", "wall", "suite-changed"),
        ("almond", "all", "suite-changed"),
        ("pecan", "pea", "suite-changed"),
        ("< LIMIT", "<= LIMIT", "suite-changed"),
        ("LIMIT = 9", "LIMIT = 99", "suite-changed"),
        ("bool(reply.text)", "True", "suite-changed"),
    ],
)
def test_editing_a_check_edits_its_cases(app, old, new, verdict):
    define_checks(app, CHECKS)
    app.cases([{"input": "q", "checks": dict.fromkeys(["short", "used", "decorated", "method", "closure"])}])
    app.record()
    define_checks(app, CHECKS.replace(old, new))
    assert app.gate().data["verdict"] == verdict


def test_an_unknown_check_is_refused_with_its_line(app):
    define_checks(app, CHECKS)
    app.cases([{"input": "q", "checks": {"shrot": None}}])
    app.update().refuses("cases.jsonl:1: unknown check 'shrot'. Did you mean 'short'?")


CHECK = "def pytest_evalgate_checks():\n    %s\n    return {'short': lambda reply, _: len(reply.text) < %s}\n"
DATACLASS = "from dataclasses import dataclass\n@dataclass\nclass Limits:\n    chars: int\n"


@pytest.mark.parametrize(
    "source",
    [
        "LIMITS = {}\nLIMITS['chars'] = 9\n" + CHECK % ("pass", "LIMITS['chars']"),
        "LIMITS = dict()\nLIMITS.update(chars=9)\n" + CHECK % ("pass", "LIMITS['chars']"),
        "LIMITS = {}\n" + CHECK % ("LIMITS['chars'] = 9", "LIMITS['chars']"),
        DATACLASS + "LIMITS = Limits(1)\nLIMITS.chars = 9\n" + CHECK % ("pass", "LIMITS.chars"),
        DATACLASS + CHECK % ("limits = Limits(9)", "limits.chars"),
        DATACLASS
        + "    def most(self):\n        return self.chars\n"
        + CHECK % ("limits = Limits(9)", "limits.most()"),
        "import types\n" + CHECK % ("limits = types.SimpleNamespace(chars=9)", "limits.chars"),
        "import decimal\n" + CHECK % ("limit = decimal.Decimal(9)", "limit"),
        (CHECK % ("limit = 9", "most")).replace("reply, _:", "reply, _, *, most=limit:"),
    ],
)
def test_a_value_that_a_check_reads_is_part_of_it(app, source):
    assert source_of(app, source) == source_of(app, source) != source_of(app, source.replace("9", "9999"))


def source_of(app, source):
    app.cases([{"input": "q", "must_contain": "ok"}])
    define_checks(app, source)
    return app.load().describe_checks()["short"]


@pytest.mark.parametrize(
    ("file", "start", "limit", "counts"),
    [
        ("evals/limits.py", "from evals.limits import CHARS", "CHARS", True),
        ("evals/limits.py", "from evals.limits import CHARS as MOST", "MOST", True),
        ("evals/limits.py", "from evals.limits import *", "CHARS", True),
        ("evals/limits.py", "from evals import limits", "limits.CHARS", True),
        ("evals/limits.py", "import evals.limits", "evals.limits.Limits.CHARS", True),
        ("evals/limits.py", "def most():\n    from evals.limits import CHARS\n    return CHARS", "most()", True),
        ("evals/limits.py", "from evals.limits import OTHER", "OTHER", False),
        ("shop/tests/limits.py", "from shop.tests.limits import CHARS", "CHARS", True),
        ("shop/limits.py", "from shop.limits import CHARS", "CHARS", False),
        ("evals/limits.cfg", "def most():\n    return open('evals/limits.cfg')", "most()", True),
        ("evals/limits.cfg", "def most():\n    return open(f'{HERE}/limits.cfg')", "most()", True),
        ("evals/limits.cfg", "def most():\n    'See limits.cfg'", "most()", False),
        ("limits.cfg", "def most():\n    return open('limits.cfg')", "most()", False),
    ],
)
def test_what_a_check_names_counts_only_in_test_code(app, monkeypatch, file, start, limit, counts):
    def with_limit(chars):
        app.write(file, f"OTHER = 1\nCHARS = {chars}\nclass Limits:\n    CHARS = CHARS\n")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(app.root)
            patch.setattr("sys.dont_write_bytecode", True)
            return source_of(app, f"{start}\n" + CHECK % ("pass", limit))

    with mock.patch.dict("sys.modules"):
        assert (with_limit("9") != with_limit("9999")) == counts


def test_a_named_file_counts_whatever_its_line_ends_unless_git_ignores_it(app):
    def with_words(words):
        app.write("evals/words.cfg", words)
        return source_of(app, CHECK % ("pass", "len(open('evals/words.cfg').read())"))

    assert with_words("a\nb\n") == with_words("a\r\nb\r\n")
    app.git("init", "-q")
    app.write(".gitignore", "words.cfg")
    assert with_words("a") == with_words("b")


def test_the_digest_holds_no_path_of_the_checkout(app):
    source = "import pathlib\n" + CHECK % ("here = pathlib.Path(__file__).parent / 'evals'", "len(here.name)")
    assert "'evals'" in source_of(app, source)
    assert str(app.root) not in source_of(app, source)


ALONE = """
def short(reply, most=9, unit=None):
    words = [word for word in reply.text.split()]
    return len(words) < most

def pytest_evalgate_checks():
    return {"short": short, "used": lambda reply, _: bool(reply.text)}
"""


@pytest.mark.parametrize(("name", "released"), [("short", "097b8f843c8a4918"), ("used", "5903a6e2c611cc0b")])
def test_a_check_that_names_nothing_outside_itself_keeps_its_released_digest(app, name, released):
    source_of(app, ALONE)
    assert fingerprint(app.load().describe_checks()[name]) == released


ASSERTING = """
import functools

def echoes(reply, _, case):
    assert case.input in reply.text, "the question is not repeated"

def at_most(limit, reply, _):
    assert len(reply.text) <= limit

def only_case(reply, case):
    return case.input in reply.text

def half(reply, _):
    assert reply.text
    len(reply.text) < 1

def forgot(reply, _):
    len(reply.text) < 9

def pytest_evalgate_checks():
    return {"only_case": only_case, "half": half, "echoes": echoes, "short": functools.partial(at_most, 2), "forgot": forgot}
"""


@pytest.mark.parametrize(
    ("check", "reply", "status", "said"),
    [
        ("echoes", "q, then", "passed", ""),
        ("echoes", "no", "failed", "checks.echoes: the question is not repeated"),
        ("short", "ok", "passed", ""),
        ("short", "long", "failed", "checks.short: an assert failed"),
        ("only_case", "q", "passed", ""),
        ("half", "ok", "error", "returned NoneType"),
        ("forgot", "ok", "error", "returned NoneType"),
    ],
)
def test_a_check_may_assert_and_read_the_case_but_not_forget_its_return(app, check, reply, status, said):
    define_checks(app, ASSERTING)
    app.cases([{"input": "q", "checks": {check: None}}])
    app.script({"q": reply})
    run = app.focused()
    assert (run.status_list, said in run.words) == ([status], True)


def test_in_a_conversation_a_check_reads_the_message_that_its_reply_answers(app):
    define_checks(app, ASSERTING)
    app.answer = lambda chat: chat[-1]["content"]
    app.cases([{"turns": [{"input": "Hi", "checks": {"echoes": None}}, "Bye"], "checks": {"echoes": None}}])
    assert app.focused().status_list == ["passed"]
