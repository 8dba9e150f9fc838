"""What is kept of one attempt and of its model calls.

These records are all that the gate ever learns about the app. Their field names are keys in the evidence file, so
renaming one needs a migration.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens of one call, by kind."""

    input: int = 0  # not counting the two cached kinds
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.all_input + self.output


@dataclass(frozen=True, slots=True)
class Billing:
    """What a call's price depends on, besides its model and its tokens."""

    api: str = ""  # the wire format's name
    host: str = ""
    usage: str = ""  # the provider's own figures, as JSON


@dataclass(frozen=True, slots=True)
class Price:
    """A model's dollars per million tokens. It has no cache discount, so it doesn't depend on what ran before."""

    input: float
    output: float

    def of(self, tokens: Tokens) -> float:
        return (tokens.all_input * self.input + tokens.output * self.output) / 1_000_000


def mean_tokens(calls: Sequence[Tokens]) -> Tokens:
    return Tokens(
        input=round(sum(call.input for call in calls) / len(calls)),
        cache_read=round(sum(call.cache_read for call in calls) / len(calls)),
        cache_write=round(sum(call.cache_write for call in calls) / len(calls)),
        output=round(sum(call.output for call in calls) / len(calls)),
    )


class Outcome(StrEnum):
    """How an attempt ended. The values are those in the evidence file."""

    PASS = "pass"
    FAIL = "miss"  # a check didn't hold, or the app crashed on the model's answer
    ERROR = "error"  # nothing can be said about the reply: a timeout, an outage or an exception


class CallOutcome(StrEnum):
    """How a model call ended."""

    ANSWERED = "answered"
    REFUSED = "refused"  # under a content policy, which is an answer too
    REJECTED = "rejected"  # as a bad request: 400, 413 or 422
    ABANDONED = "abandoned"  # the app didn't wait for it
    REDIRECTED = "redirected"  # the client followed it with another call
    FAILED = "failed"  # an outage, or anything else that the app can't be blamed for


@dataclass(frozen=True, slots=True)
class Call:
    """One model call. Its request is never kept."""

    model: str  # as the response names it
    tokens: Tokens
    seconds: float = 0.0
    replayed: bool = False
    guessed: bool = False  # the provider gave no usage, so the tokens come from the text's length
    changed: bool = False  # a response was cached for this attempt, but to another request
    outcome: CallOutcome = CallOutcome.ANSWERED
    stop_reason: str = ""  # in the provider's words
    requested_model: str = ""  # only if the request named it differently
    auxiliary: bool = False  # such as an embedding: it doesn't show that a model answered
    overlapped: bool = False  # it began while another of the attempt's calls was open
    billing: Billing | None = None
    seconds_saved: float | None = None  # by replaying it, if the cache knows
    has_tools: bool = False  # the request offered one, or the response called one
    of_a_fixture: bool = False  # one that outlives an attempt made it

    @property
    def asked_for(self) -> str:
        return self.requested_model or self.model

    @property
    def is_answer(self) -> bool:
        return self.succeeded and not self.auxiliary

    @property
    def succeeded(self) -> bool:
        return self.outcome in (CallOutcome.ANSWERED, CallOutcome.REFUSED)

    @property
    def may_be_excused(self) -> bool:
        """Whether it may be the app's own business, as with a hedged request or a fallback."""
        return self.outcome in (CallOutcome.REJECTED, CallOutcome.ABANDONED)

    @property
    def was_served(self) -> bool:
        """Whether a model worked on it, so that it counts in the usage."""
        return self.succeeded or self.tokens.total > 0


@dataclass(frozen=True, slots=True)
class TracedToolCall:
    """A tool call, with its arguments as JSON text."""

    name: str
    arguments: str
    turn: int = 0  # from 1, in a conversation


@dataclass(frozen=True, slots=True)
class Trace:
    """What happened in an attempt besides its last reply. All of it is masked and cut to size."""

    earlier_replies: tuple[str, ...] = ()  # of a conversation
    tool_calls: tuple[TracedToolCall, ...] = ()
    data: str = ""  # Reply.data as JSON text
    traceback: str = ""
    input: str = ""  # as a test function recorded it


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try of one case."""

    case: str
    number: int  # from 0
    outcome: Outcome
    problems: tuple[str, ...] = ()
    reply: str = ""
    seconds: float = 0.0
    calls: tuple[Call, ...] = ()
    crashed: bool = False  # it failed with an exception
    trace: Trace | None = None
    timed_out: bool = False
    failed_turns: tuple[int, ...] = ()  # of a conversation, from 1
    bans_tools_by_its_calls: bool = False  # only its model calls told which tools ran, for `must_not_call`
    scores: dict[str, float] | None = None  # by name, with the judge's ruling if that counts

    @property
    def tokens(self) -> int:
        """What the attempt costs when it is live."""
        return total_tokens(self.calls)

    @property
    def live_seconds(self) -> float | None:
        """What the attempt takes when it is live, if that is known."""
        seconds = self.seconds
        for call in self.calls:
            if call.replayed:
                if call.seconds_saved is None:
                    return None
                seconds += call.seconds_saved
        return seconds

    def value_of(self, score: str) -> float:
        """An attempt that crashed before it had a score counts as 0, or crashes would raise the mean."""
        return (self.scores or {}).get(score, 0.0)

    @property
    def was_replayed(self) -> bool:
        return self.answers > 0 and all(call.replayed for call in self.calls if call.is_answer)

    @property
    def answers(self) -> int:
        """How many of its model calls were answered."""
        return sum(call.is_answer for call in self.calls)

    @property
    def models_needed(self) -> set[str]:
        """The models that it asked for and waited for.

        A call that overlapped another may be background work, which a replayed attempt ends too soon to start.
        """
        needed = set()
        for call in model_calls(self.calls):
            if call.outcome != CallOutcome.ABANDONED and not call.overlapped:
                needed.add(call.asked_for)
        return needed

    @property
    def traceback(self) -> str:
        return self.trace.traceback if self.trace else ""


def model_calls(calls: Iterable[Call]) -> list[Call]:
    """The calls that ask a model for an answer, which an embedding doesn't."""
    return [call for call in calls if not call.auxiliary]


def models_asked(attempts: Iterable[Attempt]) -> set[str]:
    models: set[str] = set()
    for attempt in attempts:
        models.update(call.asked_for for call in model_calls(attempt.calls))
    return models


def total_tokens(calls: Iterable[Call]) -> int:
    return sum(call.tokens.total for call in calls)


def live_tokens(calls: Iterable[Call]) -> int:
    return total_tokens(call for call in calls if not call.replayed)
