"""Crumb, run as the README says."""

import json
import os
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest
from support.files import REPOSITORY
from support.project import WITH_XDIST, Project


@pytest.fixture
def crumb(tmp_path):
    shutil.copytree(
        REPOSITORY / "example_project", tmp_path / "crumb", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    project = Project(tmp_path / "crumb", scripted=False)
    project.env["PYTEST_PLUGINS"] = WITH_XDIST  # as users have it: loaded, but not in use
    del project.env["ANTHROPIC_API_KEY"]
    return project


def edit_prompt(crumb, old, new):
    crumb.write("prompts/support.md", crumb.read("prompts/support.md").replace(old, new))


@contextmanager
def serving(crumb, **env):
    with crumb.start("python", "-m", "crumb.service", out=subprocess.PIPE, PORT="0", **env) as service:
        try:
            yield f"http://127.0.0.1:{int(service.stdout.readline().split()[-1])}"
        finally:
            service.kill()


def test_it_passes_with_no_key_from_above_and_from_inside(crumb):
    assert crumb.gate("crumb", cwd=crumb.root.parent).ending == ("pass", 0)
    run = crumb.gate()
    assert (run.ending, Counter(run.statuses.values())) == (("pass", 0), {"passed": 225, "tolerated": 11})
    assert [run.data["categories"][name]["cases"] for name in ("allergy", "refund", "cancellation")] == [12, 18, 18]
    assert "12 passed" in crumb.pytest("-m", "allergy").out
    assert "48 passed" in crumb.pytest("--evalgate-repeat=5").out


def test_losing_48_hours_is_blocked(crumb):
    edit_prompt(crumb, "48 hours", "some")
    run = crumb.gate()
    assert (run.ending, len(run.out.splitlines()) <= 60) == (("regressed", 1), True)
    assert [name for name, status in run.statuses.items() if status == "failed"] == [
        f"cancel-{n:02}" for n in range(1, 12)
    ]


def test_a_rewording_that_moves_the_score_by_under_a_point_is_blocked(crumb):
    edit_prompt(crumb, "with 48 hours' notice", "with a little notice")
    run = crumb.gate()
    assert (run.ending, run.data["reasons"][0]["message"]) == (("regressed", 1), "cancellation: 16/18, must be 100%")
    assert 0 < run.data["overall"]["baseline"] - run.data["overall"]["score"] < 1


@pytest.mark.slow
def test_every_edit_to_a_critical_rule_is_noticed(crumb):
    prompt = crumb.read("prompts/support.md")
    rules = prompt[prompt.index("## Allergies") : prompt.index("## Opening hours")]
    assert crumb.pytest("--evalgate-coverage").status == 0
    edits = json.loads(crumb.read(".evalgate/coverage.json"))["edits"]
    assert {edit["result"] for edit in edits if edit["sentence"] in rules} == {"protected"}


@pytest.mark.slow
def test_with_a_model_it_asks_claude_and_never_falls_back(crumb, provider):
    run = crumb.gate(CRUMB_MODEL="claude-haiku-5-5")
    assert (run.ending, "ANTHROPIC_API_KEY is not" in run.words) == (("incomplete", 75), True)
    env = {"CRUMB_MODEL": "claude-haiku-5-5", "ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "dummy"}
    assert crumb.pytest("evals/cases.jsonl::hours-01", **env).usage == (1, 0, 100)


@pytest.mark.slow
def test_the_smoke_test_passes_against_the_service_and_fails_against_a_broken_one(crumb):
    def smoke(url):
        return Counter(crumb.pytest("-m", "smoke", f"--evalgate-target={url}/chat").statuses.values())

    with serving(crumb) as url:
        health = crumb.run("python", "-c", f"import urllib.request as r; print(r.urlopen('{url}/health').read())")
        assert '"ok"' in health.out
        assert smoke(url) == {"passed": 5}
        edit_prompt(crumb, "48 hours", "some")
        assert smoke(url) == {"passed": 4, "failed": 1}
    with serving(crumb, CRUMB_MODEL="claude-haiku-5-5") as url:  # deployed without its key
        assert smoke(url) == {"error": 5}


@pytest.mark.skipif(
    "EVALGATE_TEST_URL" not in os.environ, reason="set EVALGATE_TEST_URL to a Messages-compatible server"
)
def test_a_real_language_model_flips_and_then_replays(crumb):
    url = os.environ["EVALGATE_TEST_URL"]
    crumb.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "CRUMB_MAX_TOKENS": "48"}
    crumb.env["CRUMB_MODEL"] = os.environ.get("EVALGATE_TEST_MODEL", "local")
    crumb.patience = 3600
    prompt = crumb.read("prompts/support.md")
    crumb.write(
        "prompts/support.md", prompt.split("## ")[0] + prompt[prompt.index("## Cancel") : prompt.index("## Open")]
    )
    crumb.write("evals/cases.jsonl", "\n".join(crumb.read("evals/cases.jsonl").splitlines()[30:38]))
    table = f'[tool.evalgate]\ntarget = "evals.target:reply"\nreplay_hosts = ["{url.split("/")[2]}"]\n'
    crumb.write("pyproject.toml", crumb.read("pyproject.toml").split("[tool.evalgate]")[0] + table)
    (crumb.root / "evals/baseline.json").unlink()

    hunt = crumb.pytest("evals", "--evalgate-repeat=5")
    assert "flaky" in hunt.statuses.values()
    assert "error" not in hunt.statuses.values()
    update, gate = crumb.record(), crumb.gate()
    print(*(run.out.split("= evalgate =")[-1] for run in (hunt, update, gate)))
    assert (gate.ending, gate.usage[0]) == (("pass", 0), 0)
