"""Small builders for the gate's pure values."""

import datetime
from dataclasses import replace

from pytest_evalgate.gate.baseline import Baseline, Line, ModelUse, Tokens
from pytest_evalgate.gate.evidence import Attempt, Call, CaseInfo, Closing, Evidence, Header
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.gate.sampling import first_jobs, further_jobs

TODAY = datetime.date(2027, 1, 2)
POLICY = Policy(("allergy",), 3, 1.0, 10.0)
MODELS = {"m": ModelUse(1, Tokens(input=100))}
OUTCOMES = {"p": "pass", "m": "miss", "e": "error"}


def suite(**sizes):
    return {
        f"{category}-{n}": CaseInfo(category, "digest", critical=category == "allergy")
        for category, size in sizes.items()
        for n in range(size)
    }


def baseline(cases, policy=POLICY, tokens=0, changed=None):
    """Every case passes 5 of 5, but for the `changed` fields of some."""
    lines = {
        name: replace(Line(case.category, case.digest, 5, 5, tokens), **(changed or {}).get(name, {}))
        for name, case in cases.items()
    }
    return Baseline(policy, lines, models=MODELS if tokens else {})


def header(cases, kind="gate", policy=POLICY, **fields):
    fields = {"baseline": baseline(cases, policy), "selected": tuple(cases), "repeat": policy.repeat} | fields
    return Header(kind=kind, date=TODAY, policy=policy, cases=cases, **fields)


def sampled(head, script=None, tokens=0, **closing):
    """Sample as a run would. `script` gives a case's outcomes in turn, as letters; "-" leaves an attempt out."""
    attempts, jobs = (), first_jobs(head)
    calls = (Call("m", Tokens(input=tokens)),) if tokens else ()
    while jobs:
        letters = [(pattern := (script or {}).get(job.case, "p"))[job.number % len(pattern)] for job in jobs]
        attempts += tuple(
            Attempt(*job, OUTCOMES[letter], ("why",), calls=calls)
            for job, letter in zip(jobs, letters, strict=True)
            if letter != "-"
        )
        jobs = [] if "-" in letters else further_jobs(Evidence(head, attempts))[0]
    return Evidence(head, attempts, Closing(len(attempts), **closing))


def missing(category, count, pattern="m"):
    return {f"{category}-{n}": pattern for n in range(count)}
