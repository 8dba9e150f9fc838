"""Test functions as cases, through real pytest runs."""

import json
import threading
from collections import Counter

import pytest
from support.files import rows
from support.functions import FILE, tallies, use_tests, write_tests
from support.provider import Fails

PASS, FAILURE, ERROR = (1, 0, 0), (0, 1, 0), (0, 0, 1)


@pytest.fixture(autouse=True)
def _project_with_tests(project, provider):
    use_tests(project, provider)


def test_they_are_gated_replayed_and_blamed_beside_data_cases(project, provider):
    write_tests(
        project,
        """
        from unittest import mock

        @pytest.fixture(scope="session")
        def summary():
            with mock.patch("bot.ask", side_effect=LookupError):  # which must not reach the data cases
                yield ask("summarise")

        def test_hours(summary):
            assert ask(summary) == "ok"

        @pytest.mark.evalgate(category="allergy", critical=True)
        def test_nuts(evalgate):
            evalgate.record(input="Any nuts?", chunks=["menu"])
            assert "nuts" in ask("nuts?", system=open("prompt.md").read()), "it never names nuts"
        """,
    )
    project.write("prompt.md", "Say ok.\nName the nuts.\n")
    project.settings(target="bot:answer", cases=["evals/test_*.py", "evals/*.jsonl"])
    project.cases(rows("menu", 1))
    assert tallies(project.record()) == {"test_hours": (5, 0, 0), "test_nuts": (3, 0, 0), "menu-0": (5, 0, 0)}
    project.commit()
    provider.questions.clear()
    assert project.gate().ending == ("pass", 0)
    assert provider.questions == []

    project.write("prompt.md", "Say ok.\nBe brief.\n")
    run = project.gate("--evalgate-blame")
    assert run.ending == ("regressed", 1)
    assert [(cause["file"], cause["line"]) for cause in run.data["blame"]] == [("prompt.md", 2)]
    for shown in ("it never names nuts", "Any nuts?", f"pytest {FILE}::test_nuts"):
        assert shown in run.words


def test_how_each_kind_of_ending_counts(project, provider):
    provider.respond = lambda question, _: Fails(400) if question == "down" else "ok"
    project.write("conftest.py", "def pytest_runtest_protocol(item):\n    raise SystemError('a plugin got its turn')")
    write_tests(
        project,
        """
        @pytest.fixture
        def key():
            assert os.getenv("NO_SUCH_KEY")

        @pytest.fixture
        def leaky():
            yield
            raise KeyError

        @pytest.fixture(scope="module")
        def reply():
            return answer("once")

        def test_assert(): assert answer("q") == "no"
        def test_fail(): pytest.fail("wrong")
        def test_crash(): int(answer("q"))
        def test_bug(): int("x")
        def test_key(key): pass
        def test_leak(leaky): pass
        def test_missing(nothing): pass
        def test_skip(): pytest.skip("no key")
        def test_one_sample(reply): pass
        def test_bad_score(evalgate): evalgate.score("recall", 80)
        def test_bad_ruling(evalgate): evalgate.ruling("no")

        def test_hidden():
            with pytest.raises(Exception):
                answer("down")

        def test_wrapped_outage():
            try:
                raise ConnectionError
            except OSError:
                pytest.fail("no database")

        @pytest.mark.xfail
        def test_xfail(): assert False

        @pytest.mark.xfail(strict=True)
        def test_xpass(): pass

        class Old(unittest.TestCase):
            def test_sub(self):
                with self.subTest():
                    self.assertEqual(1, 2)

            @unittest.expectedFailure
            def test_xpass(self): pass
        """,
    )
    run = project.pytest(FILE)
    failures = ["test_assert", "test_fail", "test_crash", "test_xfail", "Old::test_sub"]
    errors = [
        "bug",
        "key",
        "leak",
        "missing",
        "skip",
        "one_sample",
        "bad_score",
        "bad_ruling",
        "hidden",
        "wrapped_outage",
    ]
    expected = dict.fromkeys(failures, FAILURE) | {f"test_{name}": ERROR for name in errors}
    assert tallies(run) == expected | {"test_xpass": PASS, "Old::test_xpass": PASS}
    assert "ordinary test" not in run.words


def test_each_attempt_starts_afresh_and_a_timeout_ends_only_one(project):
    project.settings(timeout=1)
    write_tests(
        project,
        """
        hangs = [60]

        @pytest.fixture(scope="session")
        def server(request):
            time.sleep(1.1)
            log([item.originalname for item in request.session.items][0])

        @pytest.fixture
        def table(server):
            yield []
            log("dropped")

        @pytest.fixture
        def client(table):
            time.sleep(hangs.pop() if hangs else 0)

        class TestShop:
            @pytest.mark.parametrize("chat", [[{"said": []}]])
            def test_chat(self, chat, table, client):
                assert (chat, table, vars(self)) == ([{"said": []}], [], {})
                chat[0]["said"].append(1), table.append(1), setattr(self, "seen", True)
        """,
    )
    run = project.pytest(FILE, "--evalgate-repeat=3")
    assert list(tallies(run).values()) == [(2, 0, 1)]
    assert Counter(run.asked) == {"test_chat": 1, "dropped": 3}


def test_only_a_run_that_asks_for_them_spends(project, provider):
    project.settings(cases=["tests/test_llm.py"])
    write_tests(project, "@pytest.mark.evalgate(category='hours')\ndef test_llm(): answer('q')", "tests/test_llm.py")
    write_tests(project, "def test_unit(): pass", "tests/test_unit.py")
    for arguments in [(), ("tests", "-n1")]:
        run = project.pytest(*arguments)
        assert "1 passed, 1 skipped" in run.out
        assert "skipped 1 eval case" in run.words
    assert provider.questions == []
    assert tallies(project.pytest("-m", "hours", "--strict-markers")) == {"test_llm": PASS}


def test_a_marker_picks_the_cases_even_if_a_conftest_adds_it(project):
    project.settings(cases_marker="llm")
    add = "def pytest_collection_modifyitems(items):\n    [it.add_marker('llm') for it in items if 'late' in it.name]"
    project.write("conftest.py", add)
    write_tests(
        project,
        """
        @pytest.mark.llm
        def test_model(): pass
        def test_late(): pass
        def test_parser(): log("parser")

        @pytest.mark.llm
        @pytest.mark.skip
        def test_removed(): pass
        """,
    )
    run = project.record()
    assert set(tallies(run)) == {"test_model", "test_late"}
    assert run.asked == ["parser"]
    assert project.gate(f"{FILE}::test_model", CI="1").data["reasons"][0]["rule"] == "narrowed"


@pytest.mark.parametrize(
    ("name", "source", "said"),
    [
        ("tests/test_stray.py", "@pytest.mark.evalgate\ndef test_it(): pass", "not in `cases`"),
        (FILE, "@pytest.mark.evalgate(critcal=True)\ndef test_it(): pass", "Did you mean 'critical'?"),
        (FILE, "@pytest.mark.evalgate(concurrent=True)\ndef test_it(tmp_path): pass", "fixture 'tmp_path'"),
        (FILE, "pytest.importorskip('no_such_module')", "a skip is never a pass"),
    ],
)
def test_mistakes_are_refused_before_any_call(project, name, source, said):
    write_tests(project, "def test_other(): log('ran')", "evals/test_other.py")
    write_tests(project, source, name)
    project.update().refuses(said)


def test_workers_share_the_attempts_and_coverage_spares_test_code(project):
    project.write("evals/wanted.md", "48 hours")
    project.write("prompt.md", "Hampers need 48 hours.\nParking is free.\n")
    write_tests(
        project,
        """
        @pytest.fixture(scope="session")
        def database():
            log(os.getenv("PYTEST_XDIST_WORKER"))

        @pytest.mark.parametrize("row", [{"n": 1}, {"n": 2}, {"n": 3}])
        def test_hampers(row, database):
            assert (HERE / "evals/wanted.md").read_text() in answer("hampers?")
        """,
    )
    run = project.record("-n2")
    assert set(tallies(run).values()) == {(5, 0, 0)}
    assert sorted(run.asked) == ["gw0", "gw1"]
    project.commit()
    assert project.pytest("--evalgate-coverage").status == 0
    edits = json.loads(project.read(".evalgate/coverage.json"))["edits"]
    assert {edit["file"] for edit in edits} == {"prompt.md"}
    assert {edit["line"] for edit in edits if edit["case"]} == {1}


def test_concurrent_tests_overlap_and_each_records_its_own(project, provider):
    together = threading.Barrier(4, timeout=20)
    provider.respond = lambda question, _: str(together.wait()) if question == "meet" else "ok"
    project.settings(prompt_cache=False)
    write_tests(
        project,
        """
        pytestmark = pytest.mark.evalgate(concurrent=True)

        @pytest.mark.parametrize("n", range(2))
        def test_sync(n, evalgate):
            evalgate.score("size", n)
            answer("meet")

        @pytest.mark.parametrize("n", range(2))
        async def test_async(n, evalgate):
            evalgate.score("size", n)
            assert await answer_later("meet") == "never"
        """,
    )
    run = project.pytest(FILE)
    assert tallies(run) == {
        "test_sync[0]": PASS,
        "test_sync[1]": PASS,
        "test_async[0]": FAILURE,
        "test_async[1]": FAILURE,
    }
    assert run.data["scores"]["size"]["score"] == 50


def test_scores_and_rulings_are_held_to_the_baseline(project):
    write_tests(
        project,
        """
        @pytest.mark.parametrize("n", range(10))
        def test_search(n, evalgate):
            if "NO_SCORE" not in os.environ:
                evalgate.score("recall", float(os.getenv("RECALL", 0.9)))
            if "NO_RULING" not in os.environ:
                evalgate.ruling("CURT" not in os.environ)
        """,
    )
    project.record()
    assert "without recording its ruling" in project.gate(NO_RULING="1").words
    project.settings(max_judged_drop=10)
    project.record()
    run = project.gate(RECALL="0.7", CURT="1")
    assert [reason["rule"] for reason in run.data["reasons"]] == ["score-drop", "score-drop"]
    assert project.gate(NO_SCORE="1").ending == ("incomplete", 75)
    assert "no longer recorded" in project.record("--evalgate-accept=search is gone", NO_SCORE="1").words


def test_a_project_that_bans_warnings_can_use_the_fixture(project):
    project.write("evals/test_shop.py", "def test_it(evalgate):\n    evalgate.score('recall', 1)")
    project.settings(cases=["evals/test_*.py"])
    assert project.update("-Werror").status == 0


GATHERED = {
    "in a fixture": ("@pytest.fixture(scope='session')\ndef results(): return []", "results", "results.append(1)"),
    "in a global": ("results = {'passed': 0}", "", "results['passed'] += 1"),
    "in an object": (
        "class Seen:\n    def __init__(self): self.rows = []\nresults = Seen()",
        "",
        "results.rows.append(1)",
    ),
}


def test_a_test_of_the_others_total_is_an_error_but_one_that_shares_a_cache_is_not(project):
    template = "import pytest\n{0}\ndef test_case({1}): {2}\ndef test_total({1}): assert results"
    for number, parts in enumerate([*GATHERED.values(), ("results = {}", "", "results.setdefault('key', 1)")]):
        project.write(f"evals/test_{number}.py", template.format(*parts))
    project.settings(cases=["evals/test_*.py"])
    run = project.update()
    errors = [name for name, status in run.statuses.items() if status == "error"]
    assert errors == [f"evals/test_{number}.py::test_total" for number in range(3)]
    assert "it checks what other tests gathered in 'results'" in run.words
    assert run.ending == ("incomplete", 75)


@pytest.mark.parametrize(("scope", "options"), [("session", []), ("module", []), ("session", ["-n1"])])
def test_a_failure_in_the_last_teardown_is_no_pass(project, scope, options):
    guard = f"@pytest.fixture(scope='{scope}')\ndef guard():\n    yield\n    assert False, 'spent too much'"
    project.write("evals/test_shop.py", f"import pytest\n{guard}\ndef test_it(guard): pass")
    project.settings(cases=["evals/test_*.py"])
    run = project.update(*options)
    assert run.ending == ("incomplete", 75)
    assert "spent too much" in run.words


def test_suggested_commands_keep_undoing_the_marker_in_addopts(project):
    project.write("evals/test_shop.py", "def test_it(): pass")
    settings = '[tool.pytest.ini_options]\naddopts = "-m \'not shop\'"\n[tool.evalgate]\ncases = ["evals/*.py"]'
    project.write("pyproject.toml", settings)
    assert "The gate is: pytest -m '' --evalgate" in project.update("-m", "").words
