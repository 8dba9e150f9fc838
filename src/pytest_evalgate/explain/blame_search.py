"""Find the hunks whose revert fixes the broken cases, and prove it.

The likeliest hunk is tried first, and a bisection follows if that isn't it. Models are noisy, so a hunk is named only
after fresh samples on both sides pass Fisher's exact test.
"""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from itertools import cycle, islice
from typing import NamedTuple

from pytest_evalgate.explain.change import FileChanges
from pytest_evalgate.explain.hunks import Hunk
from pytest_evalgate.explain.relevance import CaseClues, Rarity, loses_a_phrase, words_in
from pytest_evalgate.explain.sampler import UNCHANGED, Sampler, Variant, cases_that, p_value
from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.statistics import Tally, tally_of
from pytest_evalgate.store.findings import Answer, Proof

MAX_HUNKS_IN_A_CAUSE = 3
PROVEN = Fraction(1, 100)  # the most that p may be: 5/5 against 0/5
SHOWN = Fraction(5, 100)  # the same for an answer that names no edit: 3/3 against 0/3
PROOF_BATCHES = (3, 2, 1, 1, 1, 1, 1)  # pairs of samples
HOPELESS_GAP = Fraction(1, 3)  # between the two pass rates
SURE_FAILURES = 3  # a case that failed this often and never passed is not run again as it is


class BrokenCase(NamedTuple):
    """A case that passed in the baseline, and failed in this run."""

    clues: CaseClues
    before: Tally
    now: Tally
    critical: bool

    @property
    def fails_for_sure(self) -> bool:
        return self.now.passes == 0 and self.now.failures >= SURE_FAILURES


class Finding(NamedTuple):
    """Hunks that fix these cases when they are reverted together."""

    hunks: Sequence[Hunk]
    cases: Sequence[str]
    proof: Proof


class BlameSearch:
    """Call `run`. The results are in the public fields, even if the sampler stops the search."""

    def __init__(
        self,
        change: FileChanges,
        cases: Mapping[str, BrokenCase],
        sampler: Sampler,
        opened: Collection[str],
        attempts: int,
    ) -> None:
        """`opened` are the files that the app was seen to read. `attempts` is how many the sampler has left."""
        self.findings: list[Finding] = []
        self.answers: dict[str, Answer] = dict.fromkeys(cases, "not proven")  # for the cases with no finding
        self.passing_replies: dict[str, str] = {}

        self._change = change
        self._cases = cases
        self._sampler = sampler
        self._opened = opened
        self._attempts_left = attempts
        self._saw_an_error = False
        self._rarity = Rarity(f"{hunk.before} {hunk.after}" for hunk in change.hunks)
        self._queue = sorted(cases, key=self._priority)

    def run(self) -> None:
        while self._queue:
            name = self._queue.pop(0)
            if not self._change.texts:
                self.answers[name] = "outside this change"
            elif self._still_fails(name):
                self._explain(name)

    def _priority(self, name: str) -> tuple[object, ...]:
        """The steadiest case gives the clearest answers, and one whose phrase is gone gives the quickest."""
        case = self._cases[name]
        has_a_lead = any(loses_a_phrase(case.clues.required, hunk.before, hunk.after) for hunk in self._change.hunks)
        return case.now.passes > 0, case.before.failures / case.before.graded, not has_a_lead, not case.critical

    def _still_fails(self, name: str) -> bool:
        if self._cases[name].fails_for_sure:
            return True
        outcome = self._try(UNCHANGED, name)
        if outcome != Outcome.PASS:
            return outcome == Outcome.FAIL
        return tally_of(self._sample(UNCHANGED, [name, name])) == Tally(failures=2)

    def _explain(self, name: str) -> None:
        suspects = self._suspects(name)
        if suspects and self._fixes(suspects[:1], name):
            self._prove_cause(suspects[:1], name)
            return

        outcome = Outcome.FAIL
        if len(suspects) > 1:
            outcome = self._best_outcome(self._change.reverting(suspects), name)
        if outcome == Outcome.FAIL:
            self._look_beyond_the_hunks(name)
            return

        self._saw_an_error = outcome == Outcome.ERROR
        needed = self._bisect(suspects, name) if outcome == Outcome.PASS else []
        # Half of a rename doesn't load, and that misleads a bisection.
        if self._saw_an_error and len(needed) != 1:
            needed = next(([hunk] for hunk in suspects[1:] if self._fixes([hunk], name)), needed)
        if needed:
            self._prove_cause(self._without_needless(needed, name), name)

    def _without_needless(self, hunks: list[Hunk], name: str) -> list[Hunk]:
        """A failure by chance makes a bisection keep a hunk that the case can do without."""
        for hunk in hunks:
            others = [other for other in hunks if other is not hunk]
            if others and tally_of(self._sample(self._change.reverting(others), [name] * SURE_FAILURES)).passes:
                return self._without_needless(others, name)
        return hunks

    def _suspects(self, name: str) -> list[Hunk]:
        """Every hunk, the likeliest first."""
        clues = self._cases[name].clues

        def suspicion(hunk: Hunk) -> tuple[object, ...]:
            return (
                hunk.file in self._opened,
                loses_a_phrase(clues.required, hunk.before, hunk.after),
                loses_a_phrase(clues.forbidden, hunk.after, hunk.before),
                self._rarity.of_shared_words(clues.words, words_in(f"{hunk.before} {hunk.after}")),
            )

        return sorted(self._change.hunks, key=suspicion, reverse=True)

    def _bisect(self, suspects: list[Hunk], name: str) -> list[Hunk]:
        """Reverting all the suspects fixes the case. The shortest start of the list that does ends in a needed one."""
        needed: list[Hunk] = []
        too_few = 1  # the first was tried alone
        while len(needed) < MAX_HUNKS_IN_A_CAUSE:
            enough = len(suspects)
            while enough - too_few > 1:
                middle = (too_few + enough) // 2
                if self._fixes([*needed, *suspects[:middle]], name):
                    enough = middle
                else:
                    too_few = middle
            needed.append(suspects[enough - 1])
            suspects = suspects[: enough - 1]
            too_few = 0
            if not suspects or self._fixes(needed, name):
                return needed
        return []

    def _prove_cause(self, hunks: Sequence[Hunk], name: str) -> None:
        reverted = self._change.reverting(hunks)
        also_fixed = self._others_that(Outcome.PASS, reverted, self._queue)
        proof, passed_anyway = self._prove(reverted, UNCHANGED, name, also_fixed, PROVEN)
        if proof is None:
            return

        fixed = [name, *(other for other in also_fixed if other not in passed_anyway)]
        for other in fixed:
            del self.answers[other]
        self._take_from_queue(also_fixed)
        self._add_finding(Finding(sorted(hunks, key=self._change.hunks.index), fixed, proof))

    def _add_finding(self, finding: Finding) -> None:
        """A flaky case may fail its one try with a revert, and lead to the same hunks later."""
        for index, earlier in enumerate(self.findings):
            if earlier.hunks == finding.hunks:
                self.findings[index] = earlier._replace(cases=[*earlier.cases, *finding.cases])
                return
        self.findings.append(finding)

    def _look_beyond_the_hunks(self, name: str) -> None:
        """The case fails with every hunk reverted."""
        all_reverted = self._change.reverting(self._change.hunks)
        start = self._change.at_the_start
        outcome = self._best_outcome(start, name)
        if outcome == Outcome.FAIL:
            self._answer("outside this change", [name, *self._others_that(Outcome.FAIL, start, self._queue)])
        elif outcome == Outcome.PASS and start != all_reverted:
            still_failing = self._others_that(Outcome.FAIL, all_reverted, self._queue)
            others = self._others_that(Outcome.PASS, start, still_failing)
            proof, passed_anyway = self._prove(start, all_reverted, name, others, SHOWN)
            if proof:
                self._answer("the reordering", [name, *(other for other in others if other not in passed_anyway)])

    def _answer(self, answer: Answer, names: Sequence[str]) -> None:
        self.answers |= dict.fromkeys(names, answer)
        self._take_from_queue(names)

    def _take_from_queue(self, names: Collection[str]) -> None:
        taken = set(names)
        self._queue = [name for name in self._queue if name not in taken]

    def _others_that(self, outcome: Outcome, variant: Variant, names: Sequence[str]) -> list[str]:
        """One try each, of as many as leave room for a proof. A flaky case would say nothing in one try."""
        room = max(0, self._attempts_left - 2 * sum(PROOF_BATCHES))
        steady = [name for name in names if not self._cases[name].before.failures and not self._cases[name].now.passes]
        return cases_that(outcome, self._sample(variant, steady[:room]))

    def _prove(
        self, better: Variant, worse: Variant, name: str, others: Sequence[str], most_p: Fraction
    ) -> tuple[Proof | None, set[str]]:
        """Also returns the other cases that passed on the worse side, and so were not broken after all."""
        with_revert = Tally()
        without = Tally()
        passed_anyway: set[str] = set()
        pairs = 0
        for size in PROOF_BATCHES:
            names = [name, *(other for other in others if other not in passed_anyway)]
            batch = list(islice(cycle(names), pairs, pairs + size))
            pairs += size
            on_the_worse_side = self._sample(worse, batch)
            passed_anyway.update(set(cases_that(Outcome.PASS, on_the_worse_side)) - {name})
            without = without.plus(tally_of(on_the_worse_side))
            with_revert = with_revert.plus(tally_of(self._sample(better, batch)))

            if p_value(with_revert, without) <= most_p:
                return Proof(pairs, with_revert.passes, without.passes), passed_anyway
            if Fraction(with_revert.passes - without.passes, pairs) <= HOPELESS_GAP:
                break
        return None, passed_anyway

    def _fixes(self, hunks: Collection[Hunk], name: str) -> bool:
        return self._best_outcome(self._change.reverting(hunks), name) == Outcome.PASS

    def _best_outcome(self, variant: Variant, name: str) -> Outcome:
        """While searching, one pass will do. A case that is known to be flaky gets a third try."""
        tries = 3 if self._cases[name].before.failures else 2
        for _ in range(tries):
            outcome = self._try(variant, name)
            if outcome == Outcome.PASS:
                break
        return outcome

    def _try(self, variant: Variant, name: str) -> Outcome:
        return self._sample(variant, [name])[0].outcome

    def _sample(self, variant: Variant, names: Sequence[str]) -> list[Attempt]:
        if not names:
            return []
        attempts = self._sampler.sample(variant, names)
        self._attempts_left -= len(attempts)
        for attempt in attempts:
            if attempt.outcome == Outcome.PASS and variant:
                self.passing_replies.setdefault(attempt.case, attempt.reply)
            elif attempt.outcome == Outcome.ERROR:
                self._saw_an_error = True
        return attempts
