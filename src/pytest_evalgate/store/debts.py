"""The critical cases that slipped, and owe fresh attempts before they count as passing again.

A failure is cached like any other response, so it would block every later commit that asks the same. Asking again for
free would let anyone re-roll a real flake. So the case is asked again, but many times, and all of those must pass.
"""

from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import Debt, RunPlan
from pytest_evalgate.store.database import Database

LASTING_FAILURES = 3  # with no pass among them, these are no slip
OUTSIDE_GIT = "outside git"


class _Row(NamedTuple):
    """What is stored of one case."""

    generation: int
    owed_since: str | None  # the tracked files that it failed on; None once it is paid
    was_due: bool  # it failed among the attempts that were to clear it


class Debts:
    """Kept by the case's content and the target, so a new id is no way out."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, plan: RunPlan) -> dict[str, Debt]:
        if not plan.mode.replays:
            return {}
        rows = {content: _Row(*row) for content, *row in self._database.read("SELECT * FROM debts")}
        return {name: _debt(rows[key], plan) for name in plan.cases if rows and (key := _key(plan, name)) in rows}

    def record(self, evidence: Evidence) -> None:
        plan = evidence.plan
        owing = []
        for name, tally in evidence.tallies.items():
            if not plan.cases[name].critical:
                continue
            debt = plan.debt_of(name)
            has_failed_for_good = tally.failures >= LASTING_FAILURES and not tally.passes and not debt.is_due
            is_paid = debt.can_be_paid and tally.passes >= plan.first_attempts(name)
            if has_failed_for_good or is_paid:
                self._write(plan, name, owed_since=None)
            elif tally.failures:
                owing.append(name)
        for name in owing:  # last, since two cases may have the same content
            self.owe(plan, name)

    def owe(self, plan: RunPlan, name: str) -> None:
        self._write(plan, name, owed_since=plan.tree or OUTSIDE_GIT)

    def _write(self, plan: RunPlan, name: str, owed_since: str | None) -> None:
        if plan.mode.replays:
            debt = plan.debt_of(name)
            row = (_key(plan, name), debt.generation, owed_since, debt.is_due)
            self._database.write("INSERT OR REPLACE INTO debts VALUES (?, ?, ?, ?)", *row)


def _key(plan: RunPlan, name: str) -> str:
    return f"{plan.cases[name].content} {plan.target}"


def _debt(row: _Row, plan: RunPlan) -> Debt:
    if row.owed_since is None:
        return Debt(row.generation)
    if plan.mode.writes_baseline or plan.tree not in (None, row.owed_since):
        return Debt(row.generation + 1, is_due=True, can_be_paid=True)
    return Debt(row.generation, is_due=bool(row.was_due))  # a re-run, which replays the failure
