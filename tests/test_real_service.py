"""Metering, replay and prompt caching on a provider's own service, in 10 live calls. CONTRIBUTING.md says how to opt in.

The same test always runs on loopback, so that it is known to work before anybody pays for it.
"""

import os
import uuid

import pytest
from support.files import KEY, rows

BOT = """
import os, httpx2
URL, KEY, MODEL = (os.environ[name] for name in ("URL", "KEY", "MODEL"))
PROMPT = open("prompt.md").read()

def answer(text):
    messages = [{"role": "user", "content": text}]
    if MODEL.startswith("claude"):
        path, headers = "messages", {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
        body = {"max_tokens": 500, "system": PROMPT, "messages": messages}
    else:
        path, headers = "chat/completions", {"authorization": f"Bearer {KEY}"}
        body = {"messages": [{"role": "developer", "content": PROMPT}, *messages]}
    response = httpx2.post(f"{URL}/v1/{path}", headers=headers, json=body | {"model": MODEL}, timeout=100)
    return response.raise_for_status().json()
"""


def check(project, url, key, model):
    """Returns the share of the tokens that the provider read from its prompt cache."""
    project.write("bot.py", BOT)
    rules = "".join(f"Shelf {number} holds bread, and is filled each morning.\n" for number in range(500))
    project.write("prompt.md", f"Shop {uuid.uuid4()}.\n{rules}Whatever is asked, answer with the one word: ok")
    project.settings(samples=5, replay_hosts=["127.0.0.1"])
    project.cases(rows("faq", 2))
    project.env |= {"URL": url, "KEY": key, "MODEL": model}

    update = project.record()
    print(update.out)
    usage = update.data["usage"]
    assert usage["live_calls"] == 10
    assert usage["dollars"] > 0
    assert "reported no usage" not in update.words
    assert "rejected the mark" not in update.words

    gate = project.gate(KEY="no-key-is-needed-for-a-replay")
    assert gate.ending == ("pass", 0)
    assert gate.data["usage"]["live_calls"] == 0
    return usage["cached_tokens"] / usage["tokens"]


@pytest.mark.skipif("EVALGATE_TEST_KEY" not in os.environ, reason="set EVALGATE_TEST_KEY and EVALGATE_TEST_MODEL")
def test_a_real_language_model_is_metered_cached_and_replayed(project):
    model = os.environ["EVALGATE_TEST_MODEL"]
    url = "https://api.anthropic.com" if model.startswith("claude") else "https://api.openai.com"
    project.patience = 600
    assert check(project, url, os.environ["EVALGATE_TEST_KEY"], model) > 0.6


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "gpt-5.6"])
def test_that_check_works_on_loopback(project, provider, model):
    provider.respond = lambda *_: "ok"
    assert check(project, provider.url, KEY, model) == 0.3
