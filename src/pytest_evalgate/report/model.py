"""The verdict put into words once, for each format to lay out."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from statistics import median
from typing import NamedTuple, get_args

from pytest_evalgate.advice import Opinion
from pytest_evalgate.calls.prices import Cost, cost
from pytest_evalgate.gate.evidence import Call, Evidence
from pytest_evalgate.gate.rules import MEND, new_reasons, update_command
from pytest_evalgate.gate.scores import Standing
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.report.findings import BLOCKING, Finding, Status, findings
from pytest_evalgate.report.notes import notes, quarantine_fields
from pytest_evalgate.store.history import Point
from pytest_evalgate.suite.names import marker_name
from pytest_evalgate.text import count


class Row(NamedTuple):
    category: str
    baseline: str
    now: str
    rule: str
    verdict: str


class Step(NamedTuple):
    advice: str
    command: str = ""


class Usage(NamedTuple):
    live_calls: int
    replayed_calls: int
    tokens: int
    cost: Cost
    latency: float | None  # the median of the live calls, in seconds


@dataclass(frozen=True)
class Report:
    evidence: Evidence
    verdict: Verdict
    opinions: Sequence[Opinion] = ()
    history: Sequence[Point] = ()
    last_passes: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.evidence)

    def with_status(self, *statuses: Status) -> list[Finding]:
        chosen = [finding for finding in self.findings if finding.status in statuses]
        return sorted(chosen, key=lambda finding: get_args(Status).index(finding.status))

    @cached_property
    def failing(self) -> list[Finding]:
        return self.with_status(*BLOCKING, "newly failing")

    @property
    def headline(self) -> str:
        header, verdict = self.evidence.header, self.verdict
        if header.kind == "focused":
            return f"partial: a {'flake hunt' if header.hunt else 'focused run'} is no merge verdict"
        if header.kind == "update":
            if verdict.reasons:
                return f"{verdict.name}: the update is refused"
            return "baseline written" if verdict.new_baseline else "baseline left as it was"
        if header.shard and not verdict.reasons:
            return "partial: shard {}/{} alone is no merge verdict".format(*header.shard)
        return "pass: the merge may go ahead" if verdict.merge else f"{verdict.name}: the merge is blocked"

    @cached_property
    def rows(self) -> list[Row]:
        scopes = [*self.verdict.categories, self.verdict.overall]
        header = self.evidence.header
        # After an edit an update measures a few cases, whose scores are not their categories'.
        shown = self.evidence.attempts and (header.kind != "update" or header.whole_suite)
        return [self._row(scope) for scope in scopes if shown]

    def _row(self, scope: Standing) -> Row:
        header, tallies = self.evidence.header, self.evidence.tallies
        rule = f"drop <= {float(scope.max_drop):.3g}" + (f", min {float(scope.floor):g}" if scope.floor else "")
        mine = [tallies[name] for name in scope.cases if name in tallies]
        about = (r for r in self.verdict.reasons if r.category == scope.category and (r.category or "drop" in r.rule))
        verdict: str = next((reason.verdict for reason in about), "")
        if header.kind == "focused" or scope.category in header.policy.critical:
            excused = header.kind != "focused" and not all(header.cases[name].critical for name in scope.cases)
            rule = "100% but quarantine" if excused else "100%"
        if header.kind == "focused" and any(tally.misses for tally in mine):
            verdict = "failed" if any(tally.misses and not tally.passes for tally in mine) else "flaky"
        if not verdict:
            verdict = "incomplete" if any(tally.errors or not tally.attempts for tally in mine) else "ok"
        before = None if header.shard else scope.baseline  # a share isn't comparable
        return Row(scope.category or "overall", _points(before), _points(scope.score), rule, verdict)

    @property
    def drop(self) -> str:
        """The overall change with its margin."""
        overall = self.verdict.overall
        if overall.score is None or overall.baseline is None or not self.evidence.scores_whole_suite:
            return ""
        return (
            f"Overall change: {float(overall.score - overall.baseline):+.2f} points (+/-{overall.margin:.2f} at 95%)."
        )

    @cached_property
    def yardstick(self) -> list[str]:
        header = self.evidence.header
        reasons = [header.accept] if header.accept and self.verdict.new_baseline else new_reasons(header)
        return [*(change.describe() for change in self.verdict.changes), *(f"reason given: {r}" for r in reasons)]

    @property
    def yardstick_title(self) -> str:
        if base := self.evidence.header.base:
            return f"Changes to the yardstick since {base.ref}"
        return "Recorded" if self.verdict.new_baseline else "Not recorded, as the score is lower but within the limits"

    @cached_property
    def quarantined(self) -> list[str]:
        header = self.evidence.header
        left = {name: (case.quarantine - header.date).days for name, case in header.cases.items() if case.quarantine}
        return [
            f"{name}: {header.cases[name].quarantine_reason} "
            f"({count(days, 'day') + ' left' if days >= 0 else 'expired, so it counts in full again'})"
            for name, days in sorted(left.items(), key=lambda item: item[1])
        ]

    @cached_property
    def advice(self) -> tuple[str, list[str]]:
        """A title with the counts, and a line for each objection and each cause of a skip."""
        objections = [f"{o.case}: {o.rubric} No: {o.reason}" for o in self.opinions if o.passed is False]
        skips = [opinion.reason for opinion in self.opinions if opinion.passed is None]
        agreed = len(self.opinions) - len(objections) - len(skips)
        title = f"The judge's advice, never the gate: {agreed} yes, {len(objections)} no, {len(skips)} skipped"
        return title, [*objections, *(f"skipped: {why}" for why in dict.fromkeys(skips))]

    @cached_property
    def notes(self) -> list[str]:
        return list(notes(self.evidence, self.verdict))

    @cached_property
    def usage(self) -> Usage:
        judged = self.evidence.closing.judge_calls.values() if self.evidence.closing else ()
        calls: list[Call] = [*self.evidence.app_calls, *(call for group in judged for call in group)]
        live = [call for call in calls if not call.replayed]
        spend = cost((call.model, call.tokens) for call in live)
        latency = median(call.seconds for call in live) if live else None
        return Usage(len(live), len(calls) - len(live), sum(call.tokens.total for call in live), spend, latency)

    @property
    def spend(self) -> str:
        usage, attempts = self.usage, count(len(self.evidence.attempts), "attempt")
        if not usage.live_calls and not usage.replayed_calls:
            unseen = self.evidence.attempts and not self.evidence.errors
            return f"{attempts}." + " No model call was seen, so budget and replay did not apply." * bool(unseen)
        text = f"{attempts}, {count(usage.live_calls, 'live call')}, {usage.replayed_calls:,} replayed, "
        text += count(usage.tokens, "token")
        return f"{text} ({usage.cost}), median latency {usage.latency:.2f} s." if usage.live_calls else f"{text}."

    @cached_property
    def next_steps(self) -> list[Step]:
        header, overall = self.evidence.header, self.verdict.overall
        reasons = self.verdict.reasons
        steps = [Step(MEND)] * any(reason.fix.startswith(MEND) for reason in reasons)
        if missed := self.with_status("failed", "flaky") or (self.with_status("newly failing") if steps else []):
            repeat = " --evalgate-repeat=10" if missed[0].status == "flaky" else ""
            markers = " or ".join(list(dict.fromkeys(marker_name(f.case.category) for f in missed))[:3])
            steps = [Step(f"{MEND} To try those cases:", f"{header.command} -m {shlex.quote(markers)}{repeat}")]
        # One step for each command, however many reasons lead to it.
        fixes = {
            r.command or r.fix: Step(r.fix.removeprefix(MEND).strip(), r.command) for r in reasons if r.fix != MEND
        }
        steps += fixes.values()
        if fields := quarantine_fields(self.evidence):
            steps.append(Step("To go ahead for now, paste this into each critical case that missed:", fields))
        if self.verdict.new_baseline:
            steps.append(Step("Commit the baseline. The gate is:", f"{header.command} --evalgate"))
        if self.verdict.merge and overall.best - (overall.baseline or 0) > 1.5 * overall.margin:
            steps.append(Step("This run is clearly better than the baseline. Lock it in:", update_command(header)))
        return steps


def _points(score: Fraction | None) -> str:
    return "-" if score is None else f"{float(score):.1f}"
