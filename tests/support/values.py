"""Small builders for the gate's pure values."""

import datetime
from dataclasses import replace

from pytest_evalgate.gate.attempt import Attempt, Call, Outcome, Tokens
from pytest_evalgate.gate.baseline import Baseline, CaseBaseline, ModelUse
from pytest_evalgate.gate.evidence import Evidence, RunSummary
from pytest_evalgate.gate.plan import CaseInfo, RunPlan
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.gate.sampling import first_jobs, next_batch

TODAY = datetime.date(2027, 1, 2)
POLICY = Policy(("allergy",), 3, samples=5)
MODELS = {"m": ModelUse(1, Tokens(input=100))}
OUTCOMES = {"p": Outcome.PASS, "f": Outcome.FAIL, "e": Outcome.ERROR}


def suite(**sizes):
    return {
        f"{category}-{n}": CaseInfo(category, "digest", critical=category == "allergy")
        for category, size in sizes.items()
        for n in range(size)
    }


def baseline(cases, policy=POLICY, tokens=0, changed=None):
    """Every case passes 5 of 5, but for the `changed` fields of some. Its model calls aren't counted by case."""
    lines = {
        name: replace(
            CaseBaseline(case.category, case.digest, 5, 5, tokens, answers=None if tokens else 0),
            **(changed or {}).get(name, {}),
        )
        for name, case in cases.items()
    }
    return Baseline(policy, lines, models=MODELS if tokens else {})


def run_plan(cases, kind="gate", policy=POLICY, **fields):
    fields = {"baseline": baseline(cases, policy), "selected": tuple(cases), "repeat": policy.repeat} | fields
    return RunPlan(kind=kind, date=TODAY, policy=policy, cases=cases, **fields)


def sampled(plan, script=None, tokens=0, **summary):
    """Sample as a run would. `script` gives a case's outcomes in turn, as letters; "-" leaves an attempt out."""
    attempts, jobs = (), first_jobs(plan)
    calls = (Call("m", Tokens(input=tokens)),) if tokens else ()
    while jobs:
        letters = [(pattern := (script or {}).get(job.case, "p"))[job.number % len(pattern)] for job in jobs]
        attempts += tuple(
            Attempt(*job, OUTCOMES[letter], ("why",), calls=calls)
            for job, letter in zip(jobs, letters, strict=True)
            if letter != "-"
        )
        jobs = [] if "-" in letters else next_batch(Evidence(plan, attempts)).jobs
    return Evidence(plan, attempts, RunSummary(len(attempts), **summary))


def failing(category, count, pattern="f"):
    return {f"{category}-{n}": pattern for n in range(count)}
