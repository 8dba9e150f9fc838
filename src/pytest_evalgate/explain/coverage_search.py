"""Find a case that notices each mutant, in few attempts.

Trying every case on every mutant would take tens of thousands. So the cases whose phrase a mutant removes go first. The
mutants that are left are applied many at once, and a pile is halved only where a case fails.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import chain
from math import ceil
from typing import NamedTuple

from pytest_evalgate.explain.mutants import Mutant
from pytest_evalgate.explain.relevance import CaseClues, Rarity, loses_a_phrase, words_in
from pytest_evalgate.explain.sampler import UNCHANGED, Sampler, Variant, apply_splices, cases_that, p_value
from pytest_evalgate.explain.sentences import is_prose
from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.statistics import Tally, tally_of
from pytest_evalgate.store.findings import EditResult
from pytest_evalgate.util.wording import unique

CONTROL_SAMPLES = 5  # and twice as many of a flaky case


class Controls:
    """Starts from the baseline's samples, and takes new ones only of the cases that matter."""

    def __init__(self, sampler: Sampler, recorded: Mapping[str, Tally]) -> None:
        self.samples: dict[str, Tally] = defaultdict(Tally, recorded)
        self._sampler = sampler
        self._checked: set[str] = set()

    def probe(self, categories: Mapping[str, str]) -> list[Attempt]:
        """Check one case of each category, and every case that the baseline lacks. `categories` are by case."""
        unknown = [name for name in categories if not self.samples[name].graded]
        one_of_each = {categories[name]: name for name in reversed(self.usable(categories))}
        return self.check([*one_of_each.values(), *unknown])

    def check(self, names: Iterable[str]) -> list[Attempt]:
        """Try each case once, or more if it fails. One that never passes has broken since the baseline."""
        attempts = self._sampler.sample(UNCHANGED, [name for name in unique(names) if name not in self._checked])
        self._checked.update(attempt.case for attempt in attempts)
        in_doubt = [attempt.case for attempt in attempts if attempt.outcome != Outcome.PASS]
        attempts += self._sampler.sample(UNCHANGED, in_doubt * (CONTROL_SAMPLES - 1))
        for name in set(cases_that(Outcome.FAIL, attempts)) - set(cases_that(Outcome.PASS, attempts)):
            self.samples[name] = Tally()
        self._count(attempts)
        return attempts

    def complete(self, names: Iterable[str]) -> None:
        """Take enough samples to compare a mutant with."""
        names = unique(names)
        self.check(names)
        self._top_up(names, CONTROL_SAMPLES)
        self._top_up(list(filter(self.is_flaky, names)), 2 * CONTROL_SAMPLES)

    def _top_up(self, names: Sequence[str], total: int) -> None:
        lacking: list[str] = []
        for name in names:
            lacking += [name] * (total - self.samples[name].graded)
        self._count(self._sampler.sample(UNCHANGED, lacking))

    def _count(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.samples[attempt.case] = self.samples[attempt.case].plus(tally_of([attempt]))

    def mostly_passes(self, name: str) -> bool:
        return self.samples[name].passes >= max(1, self.samples[name].failures)

    def is_flaky(self, name: str) -> bool:
        return self.samples[name].passes > 0 and self.samples[name].failures > 0

    def usable(self, names: Iterable[str]) -> list[str]:
        """The cases that mostly pass with the prompt unchanged, the steadiest first."""
        passing = filter(self.mostly_passes, names)
        return sorted(passing, key=lambda name: self.samples[name].failures / self.samples[name].graded)


MAX_GUESSES = 2  # cases for each mutant
CONFIRMED = Fraction(5, 100)  # the most that p may be
MAX_CONFIRMING_SAMPLES = 6
MAX_CONFIRMING_PASSES = 1
MAX_PILE = 30  # mutants at once; in a larger pile, one may hide another

ForEach = Callable[[Callable[[Mutant], None], Sequence[Mutant]], None]


class Result(NamedTuple):
    """What became of one mutant."""

    result: EditResult
    case: str | None = None


class CoverageSearch:
    """Call `run`. `results` holds what is known, even if the sampler stops the search."""

    def __init__(
        self,
        mutants: Sequence[Mutant],
        texts: Mapping[str, str],
        cases: Mapping[str, CaseClues],
        controls: Controls,
        sampler: Sampler,
    ) -> None:
        self.results = dict.fromkeys(mutants, Result("unsure"))
        self._texts = texts
        self._cases = cases
        self._controls = controls
        self._sampler = sampler
        self._doubts: dict[Mutant, str] = {}  # with the case behind each
        self._hanging: set[Mutant] = set()  # they are tried no further, as each try costs a whole timeout
        self._rarity = Rarity({mutant.sentence for mutant in mutants})
        self._cases_by_phrase = defaultdict(list)
        for name, clues in cases.items():
            for phrase in clues.required:
                self._cases_by_phrase[phrase].append(name)
        self._phrases = [it for it in self._cases_by_phrase if loses_a_phrase([it], "\n".join(texts.values()), "")]
        self._guesses = {mutant: self._guess_cases(mutant) for mutant in mutants}

    def any_case_needs(self, file: str) -> bool:
        """Whether emptying the file fails a case. If it doesn't, every sentence would look unprotected."""
        guesses = (names for mutant, names in self._guesses.items() if mutant.splice.file == file)
        likeliest = Counter(chain.from_iterable(guesses))
        untried = sorted(self._controls.usable(self._cases), key=lambda name: -likeliest[name])
        emptied = self._without_prose(file)
        size = 1
        while untried:
            for attempt in self._sampler.sample(emptied, untried[:size]):
                if attempt.timed_out or (attempt.outcome != Outcome.PASS and self._never_passes(emptied, attempt.case)):
                    return True
            untried = untried[size:]
            size *= 4
        return False

    def _without_prose(self, file: str) -> Variant:
        """Code and settings must still load."""
        if is_prose(file):
            return {file: ""}
        mutants = [mutant for mutant in self.results if mutant.splice.file == file]
        deleted = {mutant.sentence for mutant in mutants if mutant.kind == "deletion"}
        return self._applied(it for it in mutants if it.kind == "deletion" or it.sentence not in deleted)

    def _never_passes(self, variant: Variant, name: str) -> bool:
        self._controls.complete([name])
        if not self._controls.mostly_passes(name):
            return False
        repeats = MAX_CONFIRMING_SAMPLES if self._controls.is_flaky(name) else 1
        return not tally_of(self._sampler.sample(variant, [name] * repeats)).passes

    def run(self, mutants: Sequence[Mutant], for_each: ForEach) -> None:
        """`for_each` calls a function with each mutant, as many at once as it likes."""
        for index in range(MAX_GUESSES):
            self._try_guesses(self._unprotected_among(mutants), index, for_each)

        # Apart, since a deletion would hide an edit of its sentence.
        survivors = self._unprotected_among(mutants)
        deletions = [mutant for mutant in survivors if mutant.kind == "deletion"]
        others = [mutant for mutant in survivors if mutant.kind != "deletion"]
        for group in (deletions, others):
            piles = ceil(len(group) / MAX_PILE)
            for first in range(piles):
                self._sweep(group[first::piles])

    def _guess_cases(self, mutant: Mutant) -> list[str]:
        """Cases whose required phrase the mutant takes away. A deletion with none gets the nearest by words."""
        words = words_in(mutant.sentence)

        def nearness(name: str) -> float:
            shared = self._rarity.of_shared_words(words, self._cases[name].words)
            return shared / 2 if self._controls.is_flaky(name) else shared

        lost = [it for it in self._phrases if loses_a_phrase([it], mutant.sentence, mutant.edited_sentence)]
        checking = unique(name for phrase in lost for name in self._cases_by_phrase[phrase])
        if checking and self._controls.is_flaky(max(checking, key=nearness)):
            self._doubts[mutant] = max(checking, key=nearness)

        usable = self._controls.usable(checking)
        if usable:
            return sorted(usable, key=nearness, reverse=True)[:MAX_GUESSES]
        if mutant.kind == "deletion":
            return sorted(self._controls.usable(self._cases), key=nearness, reverse=True)[:1]
        return []

    def _try_guesses(self, mutants: Sequence[Mutant], index: int, for_each: ForEach) -> None:
        guesses = {mutant: self._guesses[mutant][index] for mutant in mutants if index < len(self._guesses[mutant])}
        first_tries: dict[Mutant, Tally] = {}

        def try_once(mutant: Mutant) -> None:
            first_tries[mutant] = tally_of(self._sample([mutant], [guesses[mutant]]))

        for_each(try_once, list(guesses))
        leads = [mutant for mutant in guesses if not first_tries[mutant].passes]
        self._controls.complete(guesses[mutant] for mutant in leads)
        for_each(lambda mutant: self._confirm(mutant, guesses[mutant], first_tries[mutant]), leads)

    def _confirm(self, mutant: Mutant, name: str, mutated: Tally) -> None:
        """A guess was made before its first sample, so that one counts. The samples that led a sweep here don't."""
        if not self._controls.mostly_passes(name):
            if self._controls.is_flaky(name):
                self._doubts[mutant] = name
            return
        control = self._controls.samples[name]
        counted_before = mutated.graded
        tries = 0
        while mutated.passes <= MAX_CONFIRMING_PASSES and mutant not in self._hanging:
            needed = _failures_needed(control, mutated, MAX_CONFIRMING_SAMPLES - tries)
            if needed == 0:
                self.results[mutant] = Result("protected", name)
                return
            if needed is None:
                break
            mutated = mutated.plus(tally_of(self._sample([mutant], [name] * needed)))
            tries += needed

        had_errors = mutated.graded - counted_before < tries
        is_a_lead = not self._controls.is_flaky(name) or not mutated.passes
        if had_errors or (name in self._guesses[mutant] and is_a_lead):
            self._doubts[mutant] = name

    def _sweep(self, pile: Sequence[Mutant]) -> None:
        names = self._controls.usable(self._cases)
        attempts = self._sample(pile, names[:1])  # one case first, in case an edit hangs the app
        attempts += self._sample(self._unprotected_among(pile), names[1:])
        for attempt in attempts:
            rest = self._unprotected_among(pile)
            if attempt.outcome == Outcome.PASS or not rest or self._passes(rest, attempt.case):
                continue
            self._controls.complete([attempt.case])
            if self._controls.mostly_passes(attempt.case):
                self._halve(rest, attempt.case)

        for mutant in self._unprotected_among(pile):
            doubt = self._doubts.get(mutant)
            self.results[mutant] = Result("unsure", doubt) if doubt else Result("unprotected")

    def _halve(self, pile: Sequence[Mutant], name: str) -> None:
        """The case doesn't pass with this pile. It may notice a mutant in either half, or in both."""
        if len(pile) == 1:
            self._confirm(pile[0], name, Tally())
            return
        middle = len(pile) // 2
        for half in (pile[:middle], pile[middle:]):
            if not self._passes(half, name):
                self._halve(half, name)

    def _unprotected_among(self, mutants: Iterable[Mutant]) -> list[Mutant]:
        return [it for it in mutants if self.results[it].result != "protected" and it not in self._hanging]

    def _passes(self, mutants: Sequence[Mutant], name: str) -> bool:
        return all(attempt.outcome == Outcome.PASS for attempt in self._sample(mutants, [name]))

    def _sample(self, mutants: Sequence[Mutant], names: Sequence[str]) -> list[Attempt]:
        """Try the cases with all of these edits at once, apart from any that hangs the app."""
        mutants = [mutant for mutant in mutants if mutant not in self._hanging]
        if not mutants or not names:
            return []
        attempts = self._sampler.sample(self._applied(mutants), names)
        stuck = next((attempt.case for attempt in attempts if attempt.timed_out), None)
        if stuck is None:
            return attempts

        # Halving would wait once for each half. One by one, only the edit that hangs makes us wait.
        for mutant in mutants:
            if self._sampler.sample(self._applied([mutant]), [stuck])[0].timed_out:
                self._hanging.add(mutant)
                self.results[mutant] = Result("unsure", stuck)
        if not self._hanging.isdisjoint(mutants):
            return self._sample(mutants, names)
        return attempts

    def _applied(self, mutants: Iterable[Mutant]) -> Variant:
        return apply_splices((mutant.splice for mutant in mutants), self._texts)


def _failures_needed(control: Tally, mutated: Tally, room: int) -> int | None:
    """How many more would confirm that the mutant is worse. None if there is no room for that many."""
    for more in range(room + 1):
        if p_value(control, mutated.plus(Tally(failures=more))) <= CONFIRMED:
            return more
    return None


def expected_attempts(mutants: int, cases: int) -> int:
    """For a well-covered prompt: a guess and a confirmation for each mutant, the controls, and two sweeps."""
    return 2 * mutants + min(cases, 2 * mutants // 3) + 2 * cases
