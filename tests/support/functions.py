"""A project whose cases are test functions."""

from textwrap import dedent

from support.project import HTTP_BOT

FILE = "evals/test_shop.py"
BOT = (
    HTTP_BOT
    + """
import json, pathlib
HERE = pathlib.Path(__file__).parent

def answer(text):
    return ask(text, system=(HERE / "prompt.md").read_text())

async def answer_later(text):
    body = {"model": "claude-haiku-5-5", "max_tokens": 50, "system": "ok", "messages": [{"role": "user", "content": text}]}
    async with httpx2.AsyncClient(base_url=os.environ["ANTHROPIC_BASE_URL"], verify=False) as own:
        return (await own.post("/v1/messages", json=body)).json()["content"][0]["text"]

def log(event):
    with open(HERE / "asked.log", "a") as file:
        print(json.dumps(event), file=file)
"""
).replace("timeout=None", "timeout=None, verify=False")


def use_tests(project, provider):
    project.calls(provider, BOT)
    project.settings(target=None, cases=["evals/test_*.py"], samples=5)
    project.write("conftest.py", "")
    project.write("prompt.md", "ok")


def write_tests(project, source, name=FILE):
    project.write(name, "import os, time, unittest, pytest\nfrom bot import *\n" + dedent(source))


def tallies(run):
    """By the test's name: passes, failures and errors."""
    assert run.data, run.out
    found = {}
    for name, case in run.data["cases"].items():
        failures = case["attempts"] - case["passes"] - case["errors"]
        found[name.partition("::")[2] or name] = (case["passes"], failures, case["errors"])
    return found
