"""What pytest's own features need to hear from a run."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.listener import Listener
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.stopping import Stop


class MaxFail(Listener):
    """`-x` and `--maxfail`. A tolerated failure doesn't count."""

    def __init__(self, plan: RunPlan, max_failures: int | None) -> None:
        self._plan = plan
        self._max_failures = max_failures
        self._failed_cases: set[str] = set()

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, _ in results:
            failed_for_good = attempt.outcome == Outcome.FAIL and self._plan.must_pass(attempt.case)
            if failed_for_good or attempt.outcome == Outcome.ERROR:
                self._failed_cases.add(attempt.case)

    def reason_to_stop(self) -> Stop | None:
        if self._max_failures and len(self._failed_cases) >= self._max_failures:
            return Stop("the run stopped early, as -x or --maxfail asked")
        return None


class CapturedOutput(Listener):
    """What each case's attempts printed, as the titled sections of a pytest report."""

    def __init__(self) -> None:
        self._sections: dict[str, list[tuple[str, str]]] = defaultdict(list)

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, output in results:
            for stream, text in output.items():
                self._sections[attempt.case].append((f"Captured {stream} attempt {attempt.number + 1}", text))

    def sections(self, case: str) -> list[tuple[str, str]]:
        return self._sections.get(case, [])
