"""Earlier runs: their verdicts and scores, the cases that flip, and each case's last passing reply."""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence, Header
from pytest_evalgate.gate.verdict import RED, Verdict
from pytest_evalgate.store.database import Database
from pytest_evalgate.store.replies import DAY

KEPT_RUNS = 200
RED_DAYS = 90


class Point(NamedTuple):
    at: float
    verdict: str
    score: float


class Flake(NamedTuple):
    case: str
    passes: int
    misses: int
    runs: int
    seen: str


class _Sample(NamedTuple):
    state: str | None
    passes: int
    misses: int


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, evidence: Evidence, verdict: Verdict) -> None:
        header, outcomes, passing = evidence.header, {}, []
        for name, attempts in evidence.by_case.items():
            # A replayed attempt is the same sample again.
            if live := [a.outcome for a in attempts if not a.calls or not all(call.replayed for call in a.calls)]:
                outcomes[name] = (header.cases[name].digest, live.count("pass"), live.count("miss"))
            passing += [(name, header.cases[name].digest, a.reply) for a in attempts if a.outcome == "pass"][:1]
        overall = verdict.overall.score
        score = float(overall) if evidence.scores_whole_suite and overall is not None else None
        packed = zlib.compress(json.dumps(outcomes).encode(), 1)
        write = self._database.write
        write(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            [(time.time(), header.kind, verdict.name, header.state, score, packed)],
        )
        write("INSERT OR REPLACE INTO last_passes VALUES (?, ?, ?)", passing)
        write("DELETE FROM runs WHERE id <= (SELECT max(id) FROM runs) - ?", [(KEPT_RUNS,)])
        write("DELETE FROM reds WHERE at < ?", [(time.time() - RED_DAYS * DAY,)])
        if verdict.name in RED:
            self.remember_red(header, verdict.name)

    def remember_red(self, header: Header, verdict: str) -> None:
        if header.state and header.kind not in ("focused", "update") and not header.earlier:
            self._database.write("INSERT OR REPLACE INTO reds VALUES (?, ?, ?)", [(header.state, verdict, time.time())])

    def red_verdicts(self, state: str | None) -> tuple[str, ...]:
        return tuple(verdict for (verdict,) in self._database.read("SELECT verdict FROM reds WHERE state = ?", state))

    def scores(self, most: int = 40) -> list[Point]:
        query = "SELECT at, verdict, score FROM runs WHERE score IS NOT NULL ORDER BY id DESC LIMIT ?"
        return [Point(*row) for row in reversed(self._database.read(query, most))]

    def last_passes(self, header: Header, names: Iterable[str]) -> dict[str, str]:
        query = "SELECT reply FROM last_passes WHERE name = ? AND digest = ?"
        return {name: row[0] for name in names for row in self._database.read(query, name, header.cases[name].digest)}

    def runs(self) -> int:
        return int(self._database.read("SELECT count(*) FROM runs")[0][0])

    def flakes(self) -> Iterator[Flake]:
        samples: dict[str, list[_Sample]] = defaultdict(list)
        digests: dict[str, str] = {}
        for state, packed in self._database.read("SELECT state, outcomes FROM runs ORDER BY id"):
            for name, (digest, passes, misses) in json.loads(zlib.decompress(packed)).items():
                if digests.get(name) != digest:  # an edited case starts anew
                    digests[name], samples[name] = digest, []
                if passes or misses:
                    samples[name].append(_Sample(state, passes, misses))
        for name, runs in samples.items():
            if seen := _flip(runs):
                yield Flake(name, sum(run.passes for run in runs), sum(run.misses for run in runs), len(runs), seen)


def _flip(runs: list[_Sample]) -> str:
    if any(run.passes and run.misses for run in runs):
        return "within a run"
    if {run.state for run in runs if run.passes} & {run.state for run in runs if run.misses} - {None}:
        return "on one commit"
    # Between two known commits, a change of outcome is a regression or a fix.
    if any(bool(a.passes) != bool(b.passes) and a.state is None and b.state is None for a, b in pairwise(runs)):
        return "between runs; the code may have changed"
    return ""
