"""Time whole gate runs beside pydantic-evals, plain pytest and bare threads, and check that each counts right.

uv run --isolated --no-dev --group bench python benchmarks/compare.py [--runs N] [--release COMMIT] [WORK ...]
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from harness import HERE, INSTANT_BOT, OPENAI_BOT, PYTEST, SDK_BOT, TRACED_BOT, middle, sized, workplace
from tabulate import tabulate

PEER = "with_pydantic_evals"
LONG_PROMPT = "Hampers need 48 hours of notice. " * 412  # 3,400 tokens
HEADINGS = {
    "ours": "pytest-evalgate",
    "release": "the release",
    PEER: "pydantic-evals",
    "plain_pytest": "plain pytest",
    "bare_threads": "bare threads",
}


def recorded(make, pythons, *arguments):
    """The same project for each version of the plugin, with its own baseline."""
    projects = {who: make(*arguments, python=python) for who, python in pythons.items()}
    for project in projects.values():
        project.record()
    return projects


def live(make, pythons, seed):
    projects = recorded(make, pythons, SDK_BOT, 236, seed)
    for work, width in (("236 cases, live, default settings", 0), ("236 cases, live, 64 at once", 64)):
        for who, project in projects.items():
            project.forget()
            yield work, who, project.gate(*[f"--evalgate-concurrency={width}"] * bool(width))
            assert project.verdict["usage"]["live_calls"] == project.count
        yield work, PEER, (peer := project.peer(PEER, width))
        yield work, "bare_threads", project.peer("bare_threads", width or 236)

    work = "236 cases, 64 at once, prompt unchanged"
    for who, project in projects.items():
        yield work, who, project.gate("--evalgate-concurrency=64")
        assert project.verdict["usage"]["tokens"] == 0
    yield work, PEER, peer


def bills(make, pythons, seed):
    """It prints the bills, which don't vary."""
    for model, bot in (("Claude", SDK_BOT), ("GPT-5.6", OPENAI_BOT)):
        for router in ("", ", behind a router's call"):
            work = f"236 cases, 3,400-token prompt, {model}{router}"
            project = make(bot, 236, seed)
            project.env["ROUTER"] = router
            project.record()
            project.env["PROMPT"] = LONG_PROMPT
            project.forget()
            project.bill()
            yield work, "ours", project.gate()
            bill = project.bill()
            yield work, PEER, project.peer(PEER)
            print(f"{work}: {bill / project.bill():.3f} of the peer's bill")


def instant(count, work, rounds, make, pythons, seed):
    projects = recorded(make, pythons, INSTANT_BOT, count, seed)
    for _ in range(sized(rounds)):
        for who, project in projects.items():
            yield work, who, project.gate()
        for peer in (PEER, "plain_pytest"):
            yield work, peer, project.peer(peer)


def huge(make, pythons, seed):
    for who, project in recorded(make, pythons, TRACED_BOT, 100_000, seed).items():
        yield "100,000 cases, each with data and a tool call", who, project.gate()


SCENARIOS = {
    "live": live,
    "bill": bills,
    "many": partial(instant, 10_000, "10,000 cases, instant bot", 2),
    "one": partial(instant, 1, "one case", 4),
    "huge": huge,
}


def overhead(make, runs):
    """Milliseconds that the installed plugin adds to a plain run, as the median of paired runs."""
    project = make(INSTANT_BOT, 236)
    project.write("test_one.py", "def test_one():\n    assert 1 + 1 == 2\n")
    off = ("-p", "no:pytest_evalgate")
    return 1000 * median(project.time(*PYTEST).seconds - project.time(*PYTEST, *off).seconds for _ in range(runs))


def install(commit, folder):
    """Returns a Python that has the plugin as of that commit, and the benchmark's libraries."""
    python = folder / "bin/python"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    source = f"pytest-evalgate @ git+{HERE.parent.resolve().as_uri()}@{commit}"
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, "--group", "bench", source], check=True)
    return python


def print_table(timings):
    rows = []
    for work, contenders in timings.items():
        medians = {who: middle(times) for who, times in contenders.items()}
        row = {"work": work} | {HEADINGS[who]: str(timing) for who, timing in medians.items()}
        for who in ("release", PEER, "bare_threads"):
            if who in medians:
                row[f"of {HEADINGS[who]}"] = f"{medians['ours'].seconds / medians[who].seconds:.2f}"
        rows.append(row)
    print(tabulate(rows, "keys", "github", disable_numparse=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--release", metavar="COMMIT", help="also time the plugin as of this commit")
    parser.add_argument("work", nargs="*", default=[*SCENARIOS, "plain"], help=f"{', '.join(SCENARIOS)} or plain")
    arguments = parser.parse_args()

    timings = defaultdict(lambda: defaultdict(list))
    with workplace() as make, tempfile.TemporaryDirectory() as folder:
        pythons = {"ours": sys.executable}
        if arguments.release:
            pythons["release"] = install(arguments.release, Path(folder))
        for warm in recorded(make, pythons, SDK_BOT, 1).values():  # compiles everyone's modules
            warm.peer(PEER)
        for seed in range(arguments.runs):
            for name in filter(SCENARIOS.__contains__, arguments.work):
                for work, who, timing in SCENARIOS[name](make, pythons, seed):
                    timings[work][who].append(timing)
        print_table(timings)
        if "plain" in arguments.work:
            print(f"\nAdded to plain pytest: {overhead(make, sized(20 * arguments.runs)):.1f} ms")


if __name__ == "__main__":
    main()
