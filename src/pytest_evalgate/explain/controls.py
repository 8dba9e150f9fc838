"""How each case does with the prompt unchanged, for coverage to compare its edits with."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_evalgate.explain.fisher import Samples
from pytest_evalgate.explain.sampler import Sampler, cases_that, count_samples
from pytest_evalgate.explain.splice import UNCHANGED
from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.wording import unique

CONTROL_SAMPLES = 5  # and twice as many of a flaky case


class Controls:
    """Starts from the baseline's samples, and takes new ones only of the cases that matter."""

    def __init__(self, sampler: Sampler, recorded: Mapping[str, Samples]) -> None:
        self.samples: dict[str, Samples] = defaultdict(Samples, recorded)
        self._sampler = sampler
        self._checked: set[str] = set()

    def probe(self, categories: Mapping[str, str]) -> list[Attempt]:
        """Check one case of each category, and every case that the baseline lacks. `categories` are by case."""
        unknown = [name for name in categories if not self.samples[name].total]
        one_of_each = {categories[name]: name for name in reversed(self.usable(categories))}
        return self.check([*one_of_each.values(), *unknown])

    def check(self, names: Iterable[str]) -> list[Attempt]:
        """Try each case once, or more if it fails. One that never passes has broken since the baseline."""
        attempts = self._sampler.sample(UNCHANGED, [name for name in unique(names) if name not in self._checked])
        self._checked.update(attempt.case for attempt in attempts)
        in_doubt = [attempt.case for attempt in attempts if attempt.outcome != Outcome.PASS]
        attempts += self._sampler.sample(UNCHANGED, in_doubt * (CONTROL_SAMPLES - 1))
        for name in set(cases_that(Outcome.FAIL, attempts)) - set(cases_that(Outcome.PASS, attempts)):
            self.samples[name] = Samples()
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
            lacking += [name] * (total - self.samples[name].total)
        self._count(self._sampler.sample(UNCHANGED, lacking))

    def _count(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.samples[attempt.case] = self.samples[attempt.case].plus(count_samples([attempt]))

    def mostly_passes(self, name: str) -> bool:
        return self.samples[name].passes >= max(1, self.samples[name].failures)

    def is_flaky(self, name: str) -> bool:
        return self.samples[name].passes > 0 and self.samples[name].failures > 0

    def usable(self, names: Iterable[str]) -> list[str]:
        """Those that mostly pass, the steadiest first."""
        passing = filter(self.mostly_passes, names)
        return sorted(passing, key=lambda name: self.samples[name].failures / self.samples[name].total)
