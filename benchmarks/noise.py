"""How often the gate is wrong on a noisy model: a seeded simulation that drives the product's own code.

uv run python benchmarks/noise.py [--trials N] [FILE ...]

Each FILE holds real pass counts, as JSON: {"credit": "...", "suites": {NAME: SUITE}}. A SUITE is either
{"runs": 10, "passes": [10, 7, ...]}, or {"outcomes": ["1101", ...]} for one wording of a prompt, with 1 for a pass.
"""

import argparse
import datetime
import json
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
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
REPEAT = 3
WOBBLE = 0.3  # the share of its chance that a case loses
COSTS = ("gate passes", "update passes")


def reference_suite(flaky_share, rng):
    """The cases, and each one's chance to pass: 4 always fail, a share is flaky, and the rest always pass."""
    cases = {}
    for category, size in (CRITICAL | NON_CRITICAL).items():
        for number in range(size):
            cases[f"{category}-{number}"] = CaseInfo(category, digest="", critical=category in CRITICAL)
    picked = rng.sample(non_critical(cases), 4 + round(flaky_share * len(cases)))
    chances = dict.fromkeys(cases, 1.0) | dict.fromkeys(picked[:4], 0.0)
    return cases, chances | {name: rng.betavariate(2, 0.7) for name in picked[4:]}


def real_suite(suites, size, rng):
    """Cases drawn from one of the real suites."""
    cases = cases_in_categories(size, rng)
    return cases, dict(zip(cases, rng.choices(rng.choice(suites), k=size), strict=True))


def cases_in_categories(size, rng):
    categories = rng.randint(2, 7)
    return {str(number): CaseInfo(str(rng.randrange(categories)), digest="") for number in range(size)}


def non_critical(cases):
    return [name for name, case in cases.items() if not case.critical]


def damaged(cases, chances, points, loss, rng):
    """Random cases lose this share of their chance until that many points are gone."""
    chances = dict(chances)
    left = points / 100 * len(cases)
    names = non_critical(cases)
    for name in rng.sample(names, len(names)):
        if left <= 0:
            break
        left -= loss * chances[name]
        chances[name] *= 1 - loss
    return chances


def run(plan, chances, rng):
    """The verdict, and the passes over the suite that it took, without the critical cases' repeats."""
    attempts = ()
    jobs = first_jobs(plan)
    while jobs:
        attempts += tuple(attempt(job, chances, rng) for job in jobs)
        evidence = Evidence(plan, attempts, RunSummary(len(attempts)))
        jobs = next_batch(evidence).jobs
    repeats = (REPEAT - 1) * sum(case.critical for case in plan.cases.values())
    return decide(evidence), (len(attempts) - repeats) / len(plan.cases)


def attempt(job, chances, rng):
    return Attempt(*job, Outcome.PASS if rng.random() < chances[job.case] else Outcome.FAIL, reply="a reply")


def record(cases, chances, rng):
    """The plan of a gate run against a new baseline, and what that baseline cost."""
    critical = tuple({case.category for case in cases.values() if case.critical})
    update = RunPlan("update", datetime.date(2027, 1, 1), Policy(critical, REPEAT), REPEAT, cases, tuple(cases))
    verdict, cost = run(update, chances, rng)
    return replace(update, kind="gate", baseline=verdict.new_baseline), cost


def blocks(plan, chances, rng):
    verdict, _ = run(plan, chances, rng)
    return not verdict.merge


def trial(make_suite, seed):
    rng = random.Random(seed)
    cases, chances = make_suite(rng)
    gate, update_cost = record(cases, chances, rng)
    unchanged, gate_cost = run(gate, chances, rng)
    one_sample_drop = sum((rng.random() < chance) - (rng.random() < chance) for chance in chances.values())
    return {
        "blocks unchanged": not unchanged.merge,
        "the same, in shards": blocks(replace(gate, kind="merge"), chances, rng),
        "the same, one sample": 100 * one_sample_drop > len(cases),
        "2-point break": blocks(gate, damaged(cases, chances, 2, 1.0, rng), rng),
        "2-point wobble": blocks(gate, damaged(cases, chances, 2, WOBBLE, rng), rng),
        "5-point wobble": blocks(gate, damaged(cases, chances, 5, WOBBLE, rng), rng),
        "gate passes": gate_cost,
        "update passes": update_cost,
    }


def rewording_trial(one, other, seed):
    """From one wording to the other, in either direction, with the higher score scaled down to the lower."""
    rng = random.Random(seed)
    cases = cases_in_categories(len(one), rng)
    score = min(sum(one), sum(other))
    scaled = [[chance * score / sum(side) for chance in side] for side in rng.sample([one, other], 2)]
    before, after = (dict(zip(cases, side, strict=True)) for side in scaled)
    gate, _ = record(cases, before, rng)
    return {"blocked": blocks(gate, after, rng)}


def read_data(files):
    """The pass rates of the real suites, and those of the wordings by name."""
    suites = []
    wordings = {}
    for file in sorted(files):
        data = json.loads(file.read_bytes())
        print(f"{file.name}: {data['credit']}")
        for name, suite in data["suites"].items():
            if "outcomes" in suite:
                wordings[name] = [outcomes.count("1") / len(outcomes) for outcomes in suite["outcomes"]]
            else:
                suites.append([passes / suite["runs"] for passes in suite["passes"]])
    return suites, wordings


def print_table(experiments, trials):
    rows = []
    with ProcessPoolExecutor() as pool:
        for name, experiment in experiments.items():
            results = list(pool.map(experiment, range(trials), chunksize=25))
            row = {"suite": name}
            for column in results[0]:
                average = mean(result[column] for result in results)
                row[column] = f"{average:.2f}" if column in COSTS else f"{average:.1%}"
            rows.append(row)
    print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("files", nargs="*", type=Path)
    arguments = parser.parse_args()
    suites, wordings = read_data(arguments.files)

    experiments = {}
    for share in (0.05, 0.12, 0.30):
        experiments[f"Reference, {share:.0%} flaky"] = partial(trial, partial(reference_suite, share))
    for size in (50, 100, 250) if suites else ():
        experiments[f"Real rates, {size} cases"] = partial(trial, partial(real_suite, suites, size))
    print_table(experiments, arguments.trials)

    # Each wording is paired with the one whose score is next to its own.
    by_score = sorted(wordings, key=lambda name: sum(wordings[name]))
    rewordings = {}
    for one, other in zip(by_score[::2], by_score[1::2], strict=False):
        rewordings[f"{one} and {other}"] = partial(rewording_trial, wordings[one], wordings[other])
    if rewordings:
        print_table(rewordings, arguments.trials)


if __name__ == "__main__":
    main()
