"""`breakpoint()` and `--pdb` inside the target."""

import subprocess

import pytest
from support.files import rows

# The sleep is typed at the prompt, and outlasts the timeout.
AT_THE_PROMPT = "import time; time.sleep(0.6)\np secret * 2\ncontinue\n"


def debug(project, line, typed, *options):
    project.write("bot.py", f"def answer(text):\n    secret = 617283\n    {line}\n    return 'ok'\n")
    project.cases(rows("case", 2))
    command = ["pytest", "evals", *options]
    run = subprocess.run(command, cwd=project.root, env=project.env, input=typed, capture_output=True, text=True)
    return run.returncode, run.stdout


@pytest.mark.parametrize("concurrency", ["auto", 1])
def test_a_breakpoint_stops_each_attempt_in_turn_with_the_timeout_paused(project, concurrency):
    project.settings(timeout=0.5, concurrency=concurrency)
    status, out = debug(project, "breakpoint()", AT_THE_PROMPT * 2)
    assert (status, out.count("1234566")) == (0, 2)


def test_pdb_opens_where_the_target_raised_and_quitting_ends_the_run(project):
    status, out = debug(project, "raise KeyError(text)", "p secret * 2\nquit\n", "--pdb")
    assert (status, out.count("1234566"), out.count("(Pdb)")) == (1, 1, 2)
    assert "the debugger was quit" in out
