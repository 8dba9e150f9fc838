"""The limiter, the adaptive concurrency and the attempt's timer, each by itself."""

from pytest_evalgate.llm.attempt import AttemptTimer
from pytest_evalgate.llm.limiter import AdaptiveConcurrency, CallLimiter
from pytest_evalgate.llm.request import CallSize

CALL = CallSize("m", input_tokens=50, max_output_tokens=50)


def new_limiter(budget=None):
    return CallLimiter(AdaptiveConcurrency(None, 120), budget)


def enter(limiter, count=1, size=CALL, owner=None):
    return [limiter.enter(size, owner or object(), may_wait=True) for _ in range(count)]


def states(tickets):
    """For each: "in", "waits" or "refused"."""
    words = {True: "in", False: "refused"}
    return [words[ticket.admitted.result()] if ticket.admitted.done() else "waits" for ticket in tickets]


def test_with_no_budget_and_no_rate_limit_every_call_goes_at_once():
    assert states(enter(new_limiter(), 500)) == ["in"] * 500


def test_until_a_call_is_measured_a_small_budget_lets_one_go_at_a_time():
    limiter = new_limiter(budget=1000)
    tickets = enter(limiter, 12)
    assert states(tickets) == ["in"] + ["waits"] * 11
    limiter.leave(tickets[0], tokens=100)
    assert states(tickets[1:]) == ["in"] * 9 + ["waits"] * 2


def test_calls_are_refused_once_the_budget_is_spent():
    limiter = new_limiter(budget=100)
    first, second = enter(limiter, 2)
    limiter.leave(first, tokens=100)
    assert states([second]) == ["refused"]


def test_a_call_that_may_not_wait_is_decided_at_once():
    limiter = new_limiter(budget=1000)
    enter(limiter)
    assert states([limiter.enter(CALL, object(), may_wait=False)]) == ["in"]


def test_after_a_rejection_only_as_many_go_as_the_provider_took():
    limiter = new_limiter()
    tickets = enter(limiter, 3)
    limiter.leave(tickets[0], overloaded=True)
    later = enter(limiter, 2)
    assert states(later) == ["waits", "waits"]
    limiter.leave(tickets[1], tokens=100)
    assert states(later) == ["in", "waits"]


def test_a_call_that_hangs_outside_any_attempt_gives_up_its_place():
    limiter = new_limiter(budget=500)
    tickets = enter(limiter, 2)
    limiter.release_older_than(3600)
    assert states(tickets) == ["in", "waits"]
    limiter.release_older_than(-1)
    assert states(tickets) == ["in", "in"]


def test_an_attempt_that_timed_out_gives_up_its_place():
    limiter = new_limiter(budget=1000)
    enter(limiter, owner="stuck")
    waiting = enter(limiter)
    limiter.release_all("stuck")
    assert states(waiting) == ["in"]


def test_a_waiting_call_that_leaves_takes_no_place():
    limiter = new_limiter(budget=1000)
    _, waiting = enter(limiter, 2)
    limiter.leave(waiting)
    assert states([waiting]) == ["refused"]


def test_concurrency_grows_only_while_the_provider_keeps_up():
    parallel = AdaptiveConcurrency(None, 120)
    capped = AdaptiveConcurrency(40, 120)
    serial = AdaptiveConcurrency(None, 120)
    for turn in range(1, 33):
        parallel.record_response("m", 1 + turn / 30, 50)
        capped.record_response("m", 1, 50)
        serial.record_response("m", 3 * turn, 50)
    assert (parallel.limit, capped.limit, serial.limit) == (256, 40, 4)


def test_after_a_rejection_concurrency_grows_by_one_for_each_full_round():
    concurrency = AdaptiveConcurrency(None, 120)
    concurrency.record_rejection(still_in_flight=8)
    for _ in range(8):
        assert concurrency.limit == 8
        concurrency.record_response("m", 1, 50)
    assert concurrency.limit == 9


def test_the_timer_stands_still_while_any_call_waits(clock):
    timer = AttemptTimer(clock)
    clock.advance(1)
    with timer.paused():
        with timer.paused():
            clock.advance(50)
        clock.advance(50)
        assert timer.seconds == 1
    clock.advance(2)
    assert (timer.seconds, timer.is_past(3), timer.is_past(2.9)) == (3, False, True)


def test_excused_time_is_reported_but_is_no_timeout_and_counts_once(clock):
    timer = AttemptTimer(clock)
    clock.advance(1)
    began_waiting = clock()
    for _ in range(2):
        clock.advance(5)
        timer.excuse_since(began_waiting)
    assert (timer.seconds, timer.is_past(1), timer.is_past(0.9)) == (11, False, True)


def test_auto_concurrency_fits_the_limit_on_open_files(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (96, 96))
    auto = AdaptiveConcurrency(None, 120)
    for _ in range(32):
        auto.record_response("m", 1, 50)
    assert (auto.limit, AdaptiveConcurrency(64, 120).limit) == (21, 64)


def test_once_responses_queue_up_within_long_attempts_calls_wait_here_instead():
    concurrency = AdaptiveConcurrency(None, 120)
    concurrency.record_response("m", 0.4, 50)
    for _ in range(10):
        concurrency.record_response("m", 12, 50, attempt_seconds=24)
    assert states(enter(CallLimiter(concurrency, None), 5)) == ["in"] * 4 + ["waits"]
