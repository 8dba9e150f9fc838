"""Time test functions as cases beside plain pytest, which runs the same file with the plugin turned off.

uv run --isolated --no-dev python benchmarks/functions.py [--tiny]
"""

from harness import PYTEST, SDK_BOT, sized, workplace
from tabulate import tabulate

TESTS = """
import os, pytest
from bot import answer

if os.environ.get("CONCURRENT"):
    pytestmark = pytest.mark.evalgate(concurrent=True)

@pytest.mark.parametrize("row", [{"number": number} for number in range(%d)])
def test_answer(row):
    assert answer(f"question {row['number']}")
"""
PLAIN = [*PYTEST, "-p", "no:pytest_evalgate"]


def with_tests(make, bot, count):
    project = make(bot, 1, settings='cases = ["evals/test_*.py"]')
    project.passing = count
    project.write("evals/test_shop.py", TESTS % count)
    return project


def live_rows(make):
    project = with_tests(make, SDK_BOT, sized(100))
    project.record()
    project.env["PROMPT"] = "half a second"
    workers = f"-n{sized(8)}"
    plain = project.time(*PLAIN).seconds
    plain_workers = project.time(*PLAIN, workers).seconds

    def row(work, theirs, *options, **env):
        project.forget()
        ours = project.gate(*options, **env).seconds
        assert project.verdict["usage"]["live_calls"] == project.passing
        return [work, ours, theirs, ours / theirs]

    yield row("One process, against plain pytest", plain)
    yield row("-n 8, against plain pytest -n 8", plain_workers, workers)
    yield row("concurrent=True, against plain pytest -n 8", plain_workers, CONCURRENT="1")
    replayed = project.gate().seconds
    assert project.verdict["usage"]["live_calls"] == 0
    yield ["Replayed, against plain pytest -n 8", replayed, plain_workers, replayed / plain_workers]


def instant_rows(make):
    for count in (sized(1_000), sized(10_000)):
        project = with_tests(make, "def answer(text):\n    return text", count)
        project.record()
        ours = project.gate().seconds
        plain = project.time(*PLAIN).seconds
        yield [f"{count:,} instant tests, against plain pytest", ours, plain, ours / plain]


if __name__ == "__main__":
    with workplace() as make:
        rows = [*live_rows(make), *instant_rows(make)]
    print(tabulate(rows, ["work", "pytest-evalgate (s)", "plain pytest (s)", "share"], "github", floatfmt=".2f"))
