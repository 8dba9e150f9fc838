"""The `evalgate_target` fixture."""

import pytest
from support.files import rows

FIXTURE = """
import os, pytest

@pytest.fixture(autouse=True)
def fake_model(monkeypatch):
    monkeypatch.setenv("FAKED", "1")

@pytest.fixture(scope="session")
def evalgate_target():
    log = open("life", "a")
    log.write("up ")
    yield lambda text: log.write("asked ") and os.environ.get("FAKED", "ok")
    log.write("down")
    log.close()
"""


@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["alone", "xdist"])
def test_it_is_set_up_once_without_the_unit_tests_mocks(project, workers):
    project.settings(target=None)
    project.write("conftest.py", FIXTURE)
    project.cases(rows("case", 2))
    assert project.pytest("evals", *workers).status_list == ["passed", "passed"]
    assert project.read("life") == "up asked asked down"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('scope="session"', "", 'scope="session"'),
        ('log.write("up ")', "pytest.skip('no key')", "no key"),
        ("log.close()", "1 / 0", "ZeroDivision"),
        ("def evalgate_target", "def misspelt", "there is no target"),
    ],
)
def test_a_broken_or_missing_one_is_no_pass(project, old, new, said):
    project.settings(target=None)
    project.cases(rows("case", 1))
    project.write("conftest.py", FIXTURE.replace(old, new))
    run = project.update()
    assert run.ending == ("incomplete", 75)
    assert said in run.words
