"""What pytest's own features need to hear from a run."""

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
    """What each case's attempts printed."""

    def __init__(self) -> None:
        self.by_case: dict[str, list[tuple[int, str, str]]] = {}  # the attempt's number, the stream and the text

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, output in results:
            for stream, text in output.items():
                self.by_case.setdefault(attempt.case, []).append((attempt.number, stream, text))

    def sections(self, case: str) -> list[tuple[str, str]]:
        """As a pytest report has them."""
        printed = self.by_case.get(case, ())
        return [(f"Captured {stream} attempt {number + 1}", text) for number, stream, text in printed]
