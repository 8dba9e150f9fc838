"""How often the gate is wrong on a noisy model: a seeded simulation that drives the product's own code.

uv run python benchmarks/noise.py [--trials N] [--only TABLE] [FILE ...]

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
from pytest_evalgate.gate.plan import CaseInfo, Debt, RunPlan
from pytest_evalgate.gate.policy import JUDGED, Policy
from pytest_evalgate.gate.sampling import first_jobs, next_batch
from pytest_evalgate.gate.verdict import decide

CRITICAL = {"allergy": 12, "refund": 18, "cancellation": 18}
NON_CRITICAL = {"hours": 30, "delivery": 36, "menu": 40, "hampers": 28, "cakes": 28, "payment": 16, "contact": 10}
REPEAT = 3
WOBBLE = 0.3  # the share of its chance that a case loses
SCORE_SPREAD = 8  # the sum of a Beta distribution's parameters: a standard deviation of up to 0.17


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


def run(plan, chances, rng, scores=None):
    """The verdict, and the passes over the suite that it took, without the critical cases' repeats.

    `scores` has a function for each named score, which draws a value for a case.
    """
    attempts = ()
    jobs = first_jobs(plan)
    while jobs:
        attempts += tuple(attempt(job, chances, rng, scores) for job in jobs)
        evidence = Evidence(plan, attempts, RunSummary(len(attempts)))
        jobs = next_batch(evidence).jobs
    repeats = (REPEAT - 1) * sum(case.critical for case in plan.cases.values())
    return decide(evidence), (len(attempts) - repeats) / len(plan.cases)


def attempt(job, chances, rng, scores):
    outcome = Outcome.PASS if rng.random() < chances[job.case] else Outcome.FAIL
    values = {name: round(draw(job.case), 4) for name, draw in scores.items()} if scores else None
    return Attempt(*job, outcome, reply="a reply", scores=values)


def record(cases, chances, rng, scores=None, **settings):
    """The plan of a gate run against a new baseline, and what that baseline cost."""
    critical = tuple({case.category for case in cases.values() if case.critical})
    if scores:
        cases = {name: replace(case, scores=tuple(scores)) for name, case in cases.items()}
    if scores and JUDGED.name in scores:
        settings |= {"max_judged_drop": 10, "judge": "simulated"}
    policy = Policy(critical, REPEAT, **settings)
    update = RunPlan("update", datetime.date(2027, 1, 1), policy, REPEAT, cases, tuple(cases))
    verdict, cost = run(update, chances, rng, scores)
    return replace(update, kind="gate", baseline=verdict.new_baseline), cost


def blocks(plan, chances, rng, scores=None):
    verdict, _ = run(plan, chances, rng, scores)
    return not verdict.merge


def trial(make_suite, seed, **settings):
    rng = random.Random(seed)
    cases, chances = make_suite(rng)
    gate, update_cost = record(cases, chances, rng, **settings)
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


def noisy_score(means, rng):
    return lambda name: rng.betavariate(SCORE_SPREAD * means[name], SCORE_SPREAD * (1 - means[name]))


def score_means(cases, rng):
    return {name: rng.uniform(0.4, 0.95) for name in cases}


def judge(truths, wrong_share, rng):
    """Each ruling is wrong by itself."""
    return lambda name: float(truths[name] != (rng.random() < wrong_share))


def stubborn_judge(truths, wrong_share, rng):
    """It is wrong about the same replies every time. Each call of this is a new wording of the replies."""
    rulings = {name: float(truth != (rng.random() < wrong_share)) for name, truth in truths.items()}
    return rulings.get


def unchecked_suite(size):
    cases = {str(number): CaseInfo("all", digest="", has_checks=False) for number in range(size)}
    return cases, dict.fromkeys(cases, 1.0)


def score_trial(is_steady, seed):
    rng = random.Random(seed)
    cases, chances = unchecked_suite(50)
    means = score_means(cases, rng)

    def score(drop):
        lower = {name: mean - drop / 100 for name, mean in means.items()}
        return {"recall": lower.get if is_steady else noisy_score(lower, rng)}

    gate, _ = record(cases, chances, rng, score(0))
    two_points, rounds = run(gate, chances, rng, score(2))
    return {
        "blocks unchanged": blocks(gate, chances, rng, score(0)),
        "even 2-point drop": not two_points.merge,
        "its gate passes": rounds,
        "even 5-point drop": blocks(gate, chances, rng, score(5)),
    }


def judge_trial(size, seed):
    """A tenth of the replies are truly bad, and the judge is wrong 5% of the time."""
    rng = random.Random(seed)
    cases, chances = unchecked_suite(size)

    def truths(bad_share):
        return {name: position >= bad_share * size for position, name in enumerate(cases)}

    def scores(make_judge, drop=0):
        return {JUDGED.name: make_judge(truths((10 + drop) / 100), 0.05, rng)}

    gate, _ = record(cases, chances, rng, scores(judge))
    stubborn_gate, _ = record(cases, chances, rng, scores(stubborn_judge))
    return {
        "blocks unchanged": blocks(gate, chances, rng, scores(judge)),
        "10-point drop": blocks(gate, chances, rng, scores(judge, 10)),
        "20-point drop": blocks(gate, chances, rng, scores(judge, 20)),
        "a stubborn judge blocks a rewording": blocks(stubborn_gate, chances, rng, scores(stubborn_judge)),
    }


def together_trial(suites, seed):
    """The pass rate, three noisy scores and the judged rate."""
    rng = random.Random(seed)
    cases, chances = real_suite(suites, 100, rng)
    scores = {name: noisy_score(score_means(cases, rng), rng) for name in ("one", "two", "three")}
    scores[JUDGED.name] = judge({name: rng.random() < 0.9 for name in cases}, 0.05, rng)
    gate, _ = record(cases, chances, rng, scores)
    unchanged, cost = run(gate, chances, rng, scores)
    return {"blocks unchanged": not unchanged.merge, "gate passes": cost}


def critical_trial(size, failure_rate, seed):
    """Critical cases alone, each of which fails this share of its attempts."""
    rng = random.Random(seed)
    cases = {str(number): CaseInfo("vital", digest="", critical=True) for number in range(size)}
    chances = dict.fromkeys(cases, 1 - failure_rate)
    gate, _ = record(cases, dict.fromkeys(cases, 1.0), rng)
    policy = replace(gate.policy, confirm_failures=True)
    confirming = replace(gate, policy=policy, baseline=replace(gate.baseline, policy=policy))
    owing = replace(gate, selected=("0",), debts={"0": Debt(1, is_due=True, can_be_paid=True)})
    return {
        "red by default": blocks(gate, chances, rng),
        "red with confirm_failures": blocks(confirming, chances, rng),
        "a debt is cleared": not blocks(owing, chances, rng),
    }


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
                row[column] = f"{average:.2f}" if column.endswith(" passes") else f"{average:.2%}"
            rows.append(row)
    print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


def tables(suites, wordings):
    """The experiments of each table, by the name of their row."""
    pass_rates = {}
    for share in (0.05, 0.12, 0.30):
        pass_rates[f"Reference, {share:.0%} flaky"] = partial(trial, partial(reference_suite, share))
    for size in (50, 100, 250) if suites else ():
        pass_rates[f"Real rates, {size} cases"] = partial(trial, partial(real_suite, suites, size))
    if suites:
        pass_rates["Real rates, 100 cases, samples = 20"] = partial(trial, partial(real_suite, suites, 100), samples=20)

    # Each wording is paired with the one whose score is next to its own.
    by_score = sorted(wordings, key=lambda name: sum(wordings[name]))
    rewordings = {}
    for one, other in zip(by_score[::2], by_score[1::2], strict=False):
        rewordings[f"{one} and {other}"] = partial(rewording_trial, wordings[one], wordings[other])

    critical = {}
    for size, rate in ((48, 0.002), (17, 0.003), (1, 0.05), (1, 0.1), (1, 0.3)):
        critical[f"{size} at {rate:.1%}"] = partial(critical_trial, size, rate)
    return {
        "pass-rates": pass_rates,
        "rewordings": rewordings,
        "scores": {"Steady, 50 cases": partial(score_trial, True), "Noisy, 50 cases": partial(score_trial, False)},
        "judge": {f"{size} cases": partial(judge_trial, size) for size in (20, 50, 100)},
        "together": {"Real rates, 100 cases": partial(together_trial, suites)} if suites else {},
        "critical": critical,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", action="append", choices=list(tables([], {})), help="print only this table")
    parser.add_argument("files", nargs="*", type=Path)
    arguments = parser.parse_args()
    for name, experiments in tables(*read_data(arguments.files)).items():
        if experiments and name in (arguments.only or [name]):
            print(name)
            print_table(experiments, arguments.trials)


if __name__ == "__main__":
    main()
