"""The searches of blame and coverage, on apps that are plain functions of their prompt."""

from itertools import count, cycle

import pytest

from pytest_evalgate.explain.blame_search import BlameSearch, BrokenCase
from pytest_evalgate.explain.change import change_of
from pytest_evalgate.explain.coverage_search import Controls, CoverageSearch
from pytest_evalgate.explain.mutants import mutants_of
from pytest_evalgate.explain.relevance import CaseClues
from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.statistics import Tally

OUTCOMES = {True: Outcome.PASS, False: Outcome.FAIL, None: Outcome.ERROR, "hangs": Outcome.ERROR}
NO_CLUES = CaseClues(frozenset(), (), ())
OLD = " ".join(f"Rule about topic{n} is old." for n in range(20))
NEW = OLD.replace("old", "new")


class FunctionSampler:
    """Each case is a function of the prompt. None is an error, and "hangs" is a timeout."""

    def __init__(self, prompt, cases):
        self.prompt = prompt
        self.cases = cases

    def sample(self, variant, names):
        prompt = variant.get("prompt.md", self.prompt)
        results = [(name, self.cases[name](prompt)) for name in names]
        return [Attempt(name, 0, OUTCOMES[result], timed_out=result == "hangs") for name, result in results]


def blame(old=OLD, new=NEW, **cases):
    broken = dict.fromkeys(cases, BrokenCase(NO_CLUES, Tally(5, 0), Tally(0, 1), critical=False))
    search = BlameSearch(change_of([("prompt.md", old, new)]), broken, FunctionSampler(new, cases), (), 100)
    search.run()
    found = [([hunk.before.split()[2] for hunk in it.hunks], list(it.cases)) for it in search.findings]
    return found, search.answers


def needs(*numbers):
    return lambda prompt: all(f"topic{number} is old" in prompt for number in numbers)


def test_blame_finds_each_fault_with_no_clue_to_go_by():
    assert blame(a=needs(13), b=needs(4), c=needs(13)) == ([(["topic13"], ["a", "c"]), (["topic4"], ["b"])], {})


def test_edits_that_only_fix_a_case_together_are_named_together():
    assert blame(a=needs(3, 17)) == ([(["topic3", "topic17"], ["a"])], {})
    assert blame(a=needs(1, 2, 3, 4)) == ([], {"a": "not proven"})


def test_a_hunk_that_was_kept_after_a_failure_by_chance_is_not_named():
    for unlucky in range(2, 12):
        tries = count()
        found, _ = blame(a=lambda prompt, n=tries, at=unlucky: next(n) not in (at, at + 1) and needs(5)(prompt))
        assert found in ([], [(["topic5"], ["a"])])


def test_blame_tells_a_reordering_from_a_cause_outside_the_change():
    cases = {"order": lambda prompt: prompt.startswith("First"), "drift": lambda prompt: False}
    answers = {"order": "the reordering", "drift": "outside this change"}
    assert blame(f"First rule. {OLD}", f"{NEW} First rule.", **cases) == ([], answers)


def test_a_flaky_case_and_an_error_prove_nothing():
    coin = cycle([False, True])
    assert blame(flaky=lambda prompt: next(coin)) == ([], {"flaky": "not proven"})
    assert blame(down=lambda prompt: False if prompt == NEW else None) == ([], {"down": "not proven"})


def test_variants_that_do_not_load_do_not_hide_the_cause():
    def half_a_rename_crashes(prompt):
        return needs(9)(prompt) if needs(2)(prompt) == needs(15)(prompt) else None

    assert blame(a=half_a_rename_crashes) == ([(["topic9"], ["a"])], {})


def coverage(prompt, required=(), **cases):
    sampler = FunctionSampler(prompt, cases)
    mutants = list(mutants_of("prompt.md", prompt))
    clues = dict.fromkeys(cases, NO_CLUES._replace(required=required))
    controls = Controls(sampler, dict.fromkeys(cases, Tally(5, 0)))
    search = CoverageSearch(mutants, {"prompt.md": prompt}, clues, controls, sampler)
    search.run(mutants, lambda function, items: list(map(function, items)))
    return [tuple(result) for result in search.results.values()]


def test_the_sweep_finds_every_mutant_that_no_guess_pointed_to():
    prompt = " ".join(f"Rule about topic{n} is old." for n in range(70))
    results = coverage(prompt, a=needs(), b=needs(3, 64), c=needs(40))
    protected = {index: case for index, (result, case) in enumerate(results) if result != "unprotected"}
    assert protected == {3: "b", 40: "c", 64: "b"}


def test_a_case_that_has_broken_since_the_baseline_protects_nothing():
    assert coverage("Give 48 hours.", ["48 hours"], stale=lambda prompt: False) == [("unprotected", None)] * 2


def test_an_edit_that_only_gives_errors_is_unsure():
    results = coverage("Give 48 hours.", ["48 hours"], a=lambda prompt: None if "49" in prompt else "48" in prompt)
    assert results == [("protected", "a"), ("unsure", "a")]


def test_one_failure_by_chance_protects_nothing():
    tries = count()
    assert coverage("Be brief.", a=lambda prompt: next(tries) > 0) == [("unsure", "a")]


def test_a_case_is_not_left_out_for_one_unlucky_control():
    tries = count()
    sampler = FunctionSampler("", {"a": lambda prompt: next(tries) > 0})
    controls = Controls(sampler, {"a": Tally(5, 0)})
    controls.probe({"a": "hours"})
    assert (controls.usable(["a"]), controls.samples["a"]) == (["a"], Tally(9, 1))


def test_errors_do_not_make_a_case_count_as_broken():
    controls = Controls(FunctionSampler("", {"a": lambda prompt: None}), {"a": Tally(5, 0)})
    controls.probe({"a": "hours"})
    assert controls.usable(["a"]) == ["a"]


@pytest.mark.parametrize("phrase", ["fee is 7", "unrelated"], ids=["guessed", "found in a sweep"])
def test_an_edit_that_hangs_the_app_costs_two_timeouts_and_is_unsure(phrase):
    prompt = "The fee is 7. " + " ".join(f"Room {letter} has 2 beds." for letter in "abcdefghij")
    timeouts = []

    def case(text):
        if "fee is 8" not in text:
            return True
        timeouts.append(text)
        return "hangs"

    names = [f"case-{n}" for n in range(20)]
    sampler = FunctionSampler(prompt, dict.fromkeys(names, case))
    mutants = list(mutants_of("prompt.md", prompt))
    clues = dict.fromkeys(names, CaseClues(frozenset(), (phrase,), ()))
    controls = Controls(sampler, dict.fromkeys(names, Tally(5, 0)))
    search = CoverageSearch(mutants, {"prompt.md": prompt}, clues, controls, sampler)
    search.run(mutants, lambda function, items: list(map(function, items)))

    unsure = [mutant.edited_sentence for mutant, result in search.results.items() if result.result == "unsure"]
    assert unsure == ["The fee is 8."]
    assert len(timeouts) == 2
