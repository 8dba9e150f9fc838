"""A custom check's source is part of the suite."""

import linecache
import runpy
import sys

import pytest
from pytest_evalgate.project.check_source import check_source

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
    app.write("checks.py", source)
    linecache.clearcache()
    app.checks = runpy.run_path(str(app.root / "checks.py"))["pytest_evalgate_checks"]()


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
        "LIMIT = 1\ndef set_up(limit):\n    global LIMIT\n    LIMIT = limit\nset_up(9)\n" + CHECK % ("pass", "LIMIT"),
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
    define_checks(app, source)
    return check_source(app.checks["short"])


@pytest.mark.parametrize(
    ("start", "limit", "counts"),
    [
        ("from limits import CHARS", "CHARS", True),
        ("import limits", "limits.CHARS", True),
        ("import json\nCHARS = json.load(open('limits.json'))", "CHARS", True),
        ("from limits import Limits", "Limits.CHARS", True),
        ("def load():\n    return open('limits.json').read()\nCHARS = load()", "CHARS", True),
        ("from limits import FROM_THE_MACHINE", "FROM_THE_MACHINE", False),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_so_is_one_from_another_file_unless_it_depends_on_the_machine(app, monkeypatch, start, limit, counts):
    from_the_machine = "FROM_THE_MACHINE = int(os.environ['CHARS'])"

    def with_limit(chars):
        app.write("limits.py", f"import os\nCHARS = {chars}\nclass Limits:\n    CHARS = CHARS\n{from_the_machine}")
        app.write("limits.json", chars)
        monkeypatch.setenv("CHARS", chars)
        monkeypatch.chdir(app.root)
        monkeypatch.syspath_prepend(app.root)
        try:
            return source_of(app, f"{start}\n" + CHECK % ("pass", limit))
        finally:
            sys.modules.pop("limits", None)

    assert (with_limit("9") != with_limit("9999")) == counts


def test_checks_that_format_1_hashed_soundly_keep_their_digests(app):
    more = "import re, string, logging\nWORD = re.compile('a+')\nLOG = logging.getLogger()\nLOW, HIGH = 1, 2\n"
    define_checks(app, more + CHECKS.replace("< LIMIT", "< LIMIT + HIGH or WORD or LOG.level or string.digits"))
    assert fingerprint([check_source(check) for check in app.checks.values()]) == "e3e2f3b2d29826ad"


SOUND = """
from decimal import Decimal
from string import digits
CACHE = dict()
WORDS = list("ab")

def unrelated():
    WORDS = []
    WORDS.append(1)

def short(reply, digits, tolerance=Decimal("0.01")):
    CACHE[reply.text] = digits
    return reply.text in WORDS

def pytest_evalgate_checks():
    return {"short": short}
"""


def test_nor_do_defaults_memos_and_shared_names_change_them(app):
    assert fingerprint(source_of(app, SOUND)) == "a4b76b8276ea12fe"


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
