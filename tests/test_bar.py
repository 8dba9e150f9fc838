"""The bar can't fall quietly: what a reason excuses, the base of a pull request, and remembered failures."""

import json
import shlex
import subprocess

import pytest
from support.files import rows

from pytest_evalgate.gate.accepted_reasons import names_case
from pytest_evalgate.store import git

CASES = rows("faq", 100)


def run_git(root, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.check_output(command, cwd=root, text=True, stderr=subprocess.DEVNULL).strip()


def fail(app, count):
    app.script({f"faq-{n}": "no" for n in range(count)})


def printed_options(run):
    """Those of the command that takes a reason."""
    (line,) = (line for line in run.out.splitlines() if "--evalgate-accept=" in line)
    options = dict(word.removeprefix("--evalgate-").split("=") for word in shlex.split(line) if "=" in word)
    return options | {"accept": options["accept"].replace("REASON", "meant")}


@pytest.fixture
def branch(app):
    """A recorded suite, committed and tagged `base`."""
    app.cases(CASES)
    app.record()
    app.commit()
    run_git(app.root, "tag", "base")
    return app


def record_from_scratch(app):
    (app.root / "evals/baseline.json").unlink()
    app.record()


def test_a_reason_for_an_edit_does_not_excuse_a_lower_score_and_the_printed_command_does(branch):
    fail(branch, 30)
    record_from_scratch(branch)
    branch.cases([*CASES[:-1], CASES[-1] | {"input": "mended"}])
    branch.record(accept="mend a typo")
    run = branch.gate(base="base")
    assert (run.ending, "edited" in run.data["reasons"][0]["message"]) == (("policy-loosened", 1), False)
    branch.record(**printed_options(run))
    run = branch.gate(base="base")
    assert run.ending == ("pass", 0)
    assert "the baseline has faq at 100.00 at base, and 70.00 here" in branch.read(".evalgate/eval_summary.md")
    assert "Overall change against the baseline: +0.00" in run.words


def test_a_reason_excuses_only_the_cases_and_settings_that_it_was_given_for(branch):
    branch.cases(CASES[:-1])
    branch.settings(max_overall_drop=9)
    record_from_scratch(branch)
    branch.cases(CASES[:-2])
    branch.settings(max_overall_drop=10)
    branch.record(accept="one more")
    messages = [reason["message"].partition(": ")[2] for reason in branch.gate(base="base").data["reasons"]]
    assert messages == ["removed 1 case: faq-99", "max_overall_drop 1 -> 10"]


def test_reasons_given_step_by_step_add_up(branch):
    for count, limit in ((4, 2), (8, 3)):
        fail(branch, count)
        branch.record(accept=f"{count} fail")
        branch.settings(max_overall_drop=limit)
        branch.record(accept=f"allow {limit}")
    branch.cases(CASES[:50])
    branch.record(accept="half the suite")
    assert branch.gate(base="base").ending == ("pass", 0)


def test_an_edited_case_that_now_fails_must_be_named(branch):
    branch.cases([*CASES[:-2], *(case | {"must_contain": "72 hours"} for case in CASES[-2:])])
    run = branch.update(accept="faq-98 says 72 hours")
    assert (run.ending, run.data["reasons"][0]["message"][-8:]) == (("regressed", 1), ": faq-99")
    branch.record(**printed_options(run))
    assert "now fails in 2 cases: faq-98, faq-99" in branch.gate(base="base").words


@pytest.mark.parametrize(
    ("reason", "names"),
    [
        *[(reason, True) for reason in ("faq-1", "see faq-1.", "(faq-1, faq-2)", "all of Category:FAQ")],
        *[(reason, False) for reason in ("faq-19", "faq-1-b", "old-faq-1", "faq-1.2", "faq", "category:faqs")],
    ],
)
def test_a_reason_names_a_case_as_a_whole_word(reason, names):
    assert names_case(reason, "faq-1", "faq") == names


def test_only_a_reason_with_no_edit_clears_the_cache(app, provider):
    app.calls(provider)
    app.cases(CASES[:3])
    app.record()
    app.cases(CASES[:2])
    app.record(accept="out of date")
    app.settings(max_overall_drop=5)
    app.record(accept="small suite")
    assert app.gate().data["usage"]["live_calls"] == 0
    assert app.record(accept="a rare failure").data["usage"]["replayed_calls"] == 0
    assert app.gate().data["usage"]["live_calls"] == 0


def test_one_case_can_be_critical_and_taking_that_off_needs_a_reason(branch):
    branch.cases([CASES[0] | {"critical": True}, *CASES[1:]])
    assert branch.record().asked == ["faq-0"] * 3
    fail(branch, 1)
    assert "faq: 0/1 critical cases, must be 100%" in branch.gate().words
    branch.cases([CASES[0] | {"critical": False}, *CASES[1:]])
    branch.update().refuses("took `critical` off 1 case: faq-0")


def test_a_files_own_critical_field_can_stay_among_the_extra_ones(app):
    app.settings(extra=["critical"])
    app.cases(rows("faq", 1, critical="very"))
    assert app.record().asked == ["faq-0"] * 6


def test_reports_give_the_limit_that_applied_and_what_would_tighten_it(branch):
    branch.script({f"faq-{n}": ["ok", "no"] for n in range(20)})
    run = branch.record(accept="a smaller model")
    assert "widen" not in run.words
    run = branch.gate(base="base")
    assert (round(run.data["overall"]["limit"], 2), run.data["categories"]["faq"]["limit"]) == (2.54, 10)
    assert "widen" not in run.words
    branch.script({f"faq-{n}": ["no", "ok"] for n in range(20)} | {"faq-98": "no", "faq-99": "no"})
    run = branch.gate()
    assert (run.status, "over its limit of 1. Flaky cases widen that limit" in run.words) == (0, True)
    assert "To tighten it, fix the flakiest cases (faq-0, faq-1, faq-10 and 17 more)" in run.words
    branch.script({f"faq-{n}": ["ok", "no"] for n in range(20)})
    branch.settings(max_overall_drop=1)
    assert "A written limit is below the noise" in branch.record().words
    assert branch.gate().data["overall"]["limit"] == 1
    branch.settings(max_overall_drop=None)
    branch.gate().refuses("policy-loosened", "max_overall_drop is no longer written")


@pytest.fixture
def on_github(branch, monkeypatch, tmp_path):
    """`change` drops a case and records from scratch, then commits again. `main` has since gained a case."""
    origin = branch.root
    run_git(origin, "checkout", "-qb", "change")
    branch.cases(CASES[:-1])
    record_from_scratch(branch)
    branch.commit()
    branch.commit()
    run_git(origin, "checkout", "-qB", "main", "base")
    branch.write("later.txt", "")
    branch.commit()
    for name, start, other in (("merged", "main", "change"), ("caught-up", "change", "main")):
        run_git(origin, "checkout", "-qb", name, start)
        run_git(origin, "merge", "-qm", "merge", other)

    def gate(event_name, checked_out, head, *clone_options):
        base = run_git(origin, "rev-parse", "main")
        pull_request = {"base": {"sha": base}, "head": {"sha": run_git(origin, "rev-parse", head)}}
        event = tmp_path / "event.json"
        event.write_text(json.dumps({"pull_request": pull_request, "merge_group": {"base_sha": base}}))
        run_git(tmp_path, "clone", "-q", "--branch", checked_out, *clone_options, origin.as_uri(), "clone")
        branch.root = tmp_path / "clone"
        monkeypatch.setenv("GITHUB_EVENT_NAME", event_name)
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
        return branch.gate()

    return gate


@pytest.mark.parametrize(
    "checkout",
    [
        ("pull_request", "merged", "change", "--depth=2"),
        ("pull_request", "change", "change"),
        ("pull_request", "caught-up", "caught-up", "--depth=2"),
        ("merge_group", "merged", "change", "--depth=2"),
    ],
)
def test_on_github_a_change_is_held_to_its_true_base(on_github, checkout):
    run = on_github(*checkout)
    run.refuses("policy-loosened", "removed 1 case: faq-99")
    assert "HEAD" not in printed_options(run)["base"]  # which would be another commit on the author's machine


@pytest.mark.parametrize(
    "checkout",
    [
        ("pull_request", "change", "change", "--depth=1", "--no-single-branch"),
        ("pull_request", "merged", "change", "--depth=1"),
        ("merge_group", "change", "change", "--depth=2"),
    ],
)
def test_a_base_that_was_not_fetched_blocks(on_github, checkout):
    run = on_github(*checkout)
    assert (run.ending, run.asked, "fetch-depth: 0" in run.words) == (("incomplete", 75), [], True)


def test_modified_files_have_the_tree_that_committing_them_would_give(branch):
    objects = set((branch.root / ".git/objects").rglob("*"))
    branch.cases(CASES[:1])
    modified = git.checkout(branch.root).tree
    assert set((branch.root / ".git/objects").rglob("*")) == objects
    assert run_git(branch.root, "diff", "--cached") == ""
    branch.commit()
    assert modified == git.checkout(branch.root).tree != run_git(branch.root, "rev-parse", "base^{tree}")


def test_a_failure_is_remembered_with_a_modified_file(branch):
    branch.settings(timeout=50)
    fail(branch, 9)
    assert branch.gate().ending == ("regressed", 1)
    fail(branch, 0)
    assert branch.gate().ending == ("flaky", 1)
    branch.settings(timeout=60)
    assert branch.gate().ending == ("pass", 0)


def test_one_models_failure_is_not_held_against_another(app, provider):
    def use(model, reply):
        def answer(text):
            provider.client.post("/v1/messages", json={"model": model, "messages": [{"role": "user", "content": text}]})
            return reply

        app.answer = answer

    app.settings(critical=["faq"])
    app.cases(CASES[:2])
    use("big", "ok")
    app.record()
    app.commit()
    use("small", "no")
    assert app.gate().ending == ("regressed", 1)
    use("big", "ok")
    assert app.gate().ending == ("pass", 0)
    assert "0 flaky cases" in app.cli("flakes").out
    use("small", "ok")
    assert app.gate().ending == ("flaky", 1)
    assert "faq-0 | 3/6 | 2 | on one commit | small" in app.cli("flakes").words


def test_in_ci_the_verdict_command_vouches_only_for_a_pass_on_this_commit(branch, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert branch.cli("verdict").ending == ("incomplete", 75)  # of the update
    branch.run("shard", shard=(1, 2))
    assert branch.cli("verdict").ending == ("incomplete", 75)
    branch.gate()
    assert branch.cli("verdict").ending == ("pass", 0)
    branch.commit()
    run = branch.cli("verdict")
    assert (run.ending, "is checked out" in run.words) == (("incomplete", 75), True)
    monkeypatch.delenv("CI")
    assert branch.cli("verdict").ending == ("pass", 0)


def test_in_ci_a_pass_on_modified_files_counts_only_while_they_are_there(branch, monkeypatch):
    monkeypatch.setenv("CI", "true")
    branch.settings(timeout=50)
    branch.gate()
    assert branch.cli("verdict").ending == ("pass", 0)
    run_git(branch.root, "checkout", "--", ".")
    assert branch.cli("verdict").ending == ("incomplete", 75)


@pytest.mark.parametrize("steps", [(50, 52, 20, 22), (50, 70, 20)])
def test_a_gain_between_two_reasons_is_not_waived(branch, steps):
    fail(branch, steps[0])
    record_from_scratch(branch)
    for count in steps[1:]:
        fail(branch, count)
        branch.record(accept="meant")
    assert branch.gate(base="base").ending == ("policy-loosened", 1)


def test_a_reason_for_an_edit_excuses_no_other_case_when_samples_are_raised_with_it(branch):
    branch.cases([*CASES[:-1], CASES[-1] | {"input": "mended"}])
    branch.settings(samples=6)
    fail(branch, 30)
    branch.record(accept="mend a typo")
    run = branch.gate(base="base")
    assert run.ending == ("regressed", 1)
    branch.record(**printed_options(run))
    assert branch.gate(base="base").ending == ("pass", 0)


def test_recording_from_scratch_does_not_spare_naming_an_edited_case_that_fails(branch):
    branch.cases([*CASES[:-1], CASES[-1] | {"must_contain": "72 hours"}])
    record_from_scratch(branch)
    branch.record(accept="notice is now 72 hours", base="base")
    run = branch.gate(base="base")
    run.refuses("policy-loosened", "faq-99")
    branch.record(**printed_options(run))
    assert branch.gate(base="base").ending == ("pass", 0)


def test_no_reason_is_offered_for_a_score_under_its_floor(branch):
    branch.settings(category={"faq": {"min_score": 90}})
    fail(branch, 25)
    assert "--evalgate-accept" not in branch.gate().out
