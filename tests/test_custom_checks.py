"""A custom check's source is part of the suite."""

import linecache
import runpy

import pytest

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
