"""Time whole gate runs beside pydantic-evals, plain pytest and bare threads, and check that each counts right.

uv run --isolated --no-dev --group bench python benchmarks/compare.py [RUNS] [WORD ...]
"""

import sys
from collections import defaultdict
from statistics import median

from harness import INSTANT_BOT, PYTEST, SDK_BOT, middle, workplace
from tabulate import tabulate

PEER = "with_pydantic_evals"
LONG_PROMPT = "Hampers need 48 hours of notice. " * 412  # 3,400 tokens


def live(make, seed, note):
    project = make(SDK_BOT, 236, seed)
    project.record()
    for work, width in (("236 cases, live, default settings", 0), ("236 cases, live, 64 at once", 64)):
        project.forget()
        note(work, "ours", project.gate(*[f"--evalgate-concurrency={width}"] * bool(width)))
        assert project.verdict["usage"]["live_calls"] == 236
        note(work, PEER, peer := project.peer(PEER, width))
        note(work, "bare_threads", project.peer("bare_threads", width or 236))
    note("236 cases, 64 at once, prompt unchanged", "ours", project.gate("--evalgate-concurrency=64"))
    assert project.verdict["usage"]["tokens"] == 0
    note("236 cases, 64 at once, prompt unchanged", PEER, peer)


def long_prompt(make, seed, note):
    """It prints the bills, which don't vary."""
    project = make(SDK_BOT, 236, seed)
    project.record()
    project.env["PROMPT"] = LONG_PROMPT
    bills = {}
    for work in ("236 cases, 3,400-token prompt", "the same with prompt_cache = false"):
        project.forget()
        project.bill()
        note(work, "ours", project.gate())
        bills[work] = project.bill()
        project.write("pyproject.toml", (project.root / "pyproject.toml").read_text() + "prompt_cache = false\n")
    peer = project.peer(PEER)
    peers_bill = project.bill()
    for work, bill in bills.items():
        note(work, PEER, peer)
        print(f"{work}: {bill / peers_bill:.3f} of the peer's bill")


def routed(make, seed, note):
    """The same long prompt, after a router's short call."""
    work = "the same, behind a router's call"
    project = make(SDK_BOT, 236, seed)
    project.env["ROUTER"] = "yes"
    project.record()
    project.env["PROMPT"] = LONG_PROMPT
    project.forget()
    project.bill()
    note(work, "ours", project.gate())
    bill = project.bill()
    note(work, PEER, project.peer(PEER))
    print(f"{work}: {bill / project.bill():.3f} of the peer's bill")


def instant(count, work, rounds):
    def measure(make, seed, note):
        project = make(INSTANT_BOT, count, seed)
        project.record()
        for _ in range(rounds):
            note(work, "ours", project.gate())
            for peer in (PEER, "plain_pytest", "bare_threads"):
                note(work, peer, project.peer(peer, 32 if peer == "bare_threads" else 0))

    return measure


def overhead(make, runs):
    """Milliseconds that the installed plugin adds to a plain run, as the median of paired runs."""
    project = make(INSTANT_BOT, 236)
    project.write("test_one.py", "def test_one():\n    assert 1 + 1 == 2\n")
    off = ("-p", "no:pytest_evalgate")
    return 1000 * median(project.time(*PYTEST).seconds - project.time(*PYTEST, *off).seconds for _ in range(runs))


def main(runs, wanted):
    timings = defaultdict(lambda: defaultdict(list))
    scenarios = {
        "live": live,
        "bill": long_prompt,
        "router": routed,
        "many": instant(10_000, "10,000 cases, instant bot", 1),
        "one": instant(1, "one case", 4),
    }
    with workplace() as make:
        warm = make(SDK_BOT, 1)  # compiles everyone's modules
        warm.record()
        warm.peer(PEER)
        for seed in range(runs):
            for name in scenarios:
                if name in wanted:
                    scenarios[name](make, seed, lambda work, who, timing: timings[work][who].append(timing))
        rows = []
        for work, contenders in timings.items():
            medians = {who: middle(times) for who, times in contenders.items()}
            cells = [medians.get(who, "") for who in ("ours", PEER, "plain_pytest", "bare_threads")]
            ratios = [f"{cells[0].seconds / cell.seconds:.2f}" if cell else "" for cell in (cells[1], cells[3])]
            rows.append([work, *map(str, cells), *ratios])
        headers = ["work", "pytest-evalgate", "pydantic-evals", "plain pytest", "bare threads"]
        print(tabulate(rows, [*headers, "of pydantic-evals", "of bare threads"], "github", disable_numparse=True))
        if "plain" in wanted:
            print(f"\nAdded to plain pytest: {overhead(make, 20 * runs):.1f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5, sys.argv[2:] or ["live", "bill", "router", "many", "one", "plain"])
