"""How often the gate is wrong on a noisy model: a seeded simulation that drives the product's own code.

uv run python benchmarks/noise.py [TRIALS]
"""

import datetime
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import mean

from tabulate import tabulate

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import Evidence, RunSummary
from pytest_evalgate.gate.plan import CaseInfo, RunPlan
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.gate.sampling import first_jobs, next_batch
from pytest_evalgate.gate.verdict import decide

CRITICAL = {"allergy": 12, "refund": 18, "cancellation": 18}
NON_CRITICAL = {"hours": 30, "delivery": 36, "menu": 40, "hampers": 28, "cakes": 28, "payment": 16, "contact": 10}
CASES = {
    f"{category}-{n}": CaseInfo(category, digest="", critical=category in CRITICAL)
    for category, size in (CRITICAL | NON_CRITICAL).items()
    for n in range(size)
}
OTHERS = [name for name, case in CASES.items() if not case.critical]
UPDATE = RunPlan("update", datetime.date(2027, 1, 1), Policy(tuple(CRITICAL), 3, 1.0, 10.0), 3, CASES, tuple(CASES))


def reference_suite(rng, flaky_share):
    """Each case's chance to pass: 4 always fail, a share is flaky, and the rest always pass."""
    picked = rng.sample(OTHERS, 4 + round(flaky_share * len(CASES)))
    return (
        dict.fromkeys(CASES, 1.0)
        | dict.fromkeys(picked[:4], 0.0)
        | {name: rng.betavariate(2, 0.7) for name in picked[4:]}
    )


def damaged(rng, chances, loss):
    """Random cases lose this share of their chance until 2 points are gone."""
    chances, left = dict(chances), 0.02 * len(CASES)
    for name in rng.sample(OTHERS, len(OTHERS)):
        if left <= 0:
            break
        left -= loss * chances[name]
        chances[name] *= 1 - loss
    return chances


def run(plan, passes):
    attempts, jobs = (), first_jobs(plan)
    while jobs:
        attempts += tuple(Attempt(*job, Outcome.PASS if passes(job) else Outcome.FAIL) for job in jobs)
        evidence = Evidence(plan, attempts, RunSummary(len(attempts)))
        jobs = next_batch(evidence).jobs
    return decide(evidence), evidence


def cost(evidence):
    """Passes over the suite, without the critical cases' repeats."""
    return (len(evidence.attempts) - 2 * sum(CRITICAL.values())) / len(CASES)


def trial(flaky_share, seed):
    rng = random.Random(f"{flaky_share} {seed}")

    def live(chances):
        return lambda job: rng.random() < chances[job.case]

    def plain_rule_blocks(after):
        before, now = (sum(rng.random() < chance for chance in side.values()) for side in (chances, after))
        return 100 * (before - now) > len(CASES)

    chances = reference_suite(rng, flaky_share)
    changes = [chances, damaged(rng, chances, 1.0), damaged(rng, chances, 0.3)]
    recorded, update = run(UPDATE, live(chances))
    gate = replace(UPDATE, kind="gate", baseline=recorded.new_baseline)
    runs = [run(gate, live(after)) for after in changes]
    stored = {(attempt.case, attempt.number): attempt.outcome == Outcome.PASS for attempt in update.attempts}
    replayed, _ = run(gate, stored.__getitem__)  # a KeyError would be a call that isn't free
    blocked = [not verdict.merge for verdict, _ in runs]
    return *blocked, cost(runs[0][1]), cost(update), not replayed.merge, *map(plain_rule_blocks, changes)


def main(trials):
    rows = []
    with ProcessPoolExecutor() as pool:
        for share in (0.05, 0.12, 0.30):
            results = pool.map(trial, [share] * trials, range(trials), chunksize=50)
            harmless, broken, wobbly, passes, update, replayed, *plain = map(mean, zip(*results, strict=True))
            rates = [f"{rate:.1%}" for rate in (harmless, broken, wobbly)]
            rows.append(
                [f"{share:.0%}", "pytest-evalgate", *rates, f"{passes:.2f}", f"{update:.1f}", f"{replayed:.1%}"]
            )
            rows.append(["", "one sample a case", *(f"{rate:.1%}" for rate in plain), "1.00", "1.0", ""])
    headers = ["flaky", "procedure", "blocks harmless", "catches break", "catches wobble", "gate passes"]
    print(tabulate(rows, [*headers, "update passes", "blocks own replay"], "github", disable_numparse=True))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4000)
