"""The real SDKs on loopback: every call style is metered, read for tool calls, and replayed."""

import pytest
from support.app import bot_from
from support.provider import Says

ANTHROPIC = """
import anthropic, asyncio
from concurrent.futures import ThreadPoolExecutor

client, async_client = anthropic.Anthropic(), anthropic.AsyncAnthropic()

def request(text):
    return dict(model="claude-haiku-5-5", max_tokens=50, messages=[{"role": "user", "content": text}])

def sync(text):
    return client.messages.create(**request(text))

def own_client(text):
    with anthropic.Anthropic() as fresh:
        return fresh.beta.messages.create(**request(text)).content[0].text

def streamed(text):
    with client.messages.stream(**request(text)) as stream:
        yield from stream.text_stream

def pooled(text):
    return ThreadPoolExecutor().submit(sync, text).result()

async def awaited(text):
    return await async_client.messages.create(**request(text))

async def async_streamed(text):
    async with async_client.messages.stream(**request(text)) as stream:
        async for piece in stream.text_stream:
            yield piece

STYLES = [sync, own_client, streamed, pooled, awaited, async_streamed]
"""

OPENAI = """
import openai

client, async_client = openai.OpenAI(), openai.AsyncOpenAI()

def request(text):
    return dict(model="gpt-4o", messages=[{"role": "user", "content": text}])

def chat(text):
    return client.chat.completions.create(**request(text)).choices[0].message.content

def streamed(text):
    return (c.choices[0].delta.content for c in client.chat.completions.create(**request(text), stream=True) if c.choices)

async def awaited(text):
    return (await async_client.chat.completions.create(**request(text))).choices[0].message.content

def responses(text):
    return client.responses.create(model="gpt-4o", input=text).output_text

async def responses_streamed(text):
    async for event in await async_client.responses.create(model="gpt-4o", input=text, stream=True):
        yield getattr(event, "delta", "")

STYLES = [chat, streamed, awaited, responses, responses_streamed]
"""

HTTPX = """
import httpx, httpx2, os

URL = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"

def request(text):
    return dict(model="claude-haiku-5-5", messages=[{"role": "user", "content": text}])

def old(text):
    return httpx.post(URL, json=request(text)).json()["content"][0]["text"]

async def old_awaited(text):
    async with httpx.AsyncClient() as client:
        return (await client.post(URL, json=request(text))).json()["content"][0]["text"]

class Relay(httpx2.BaseTransport):
    def handle_request(self, request):
        return httpx2.Client().send(request, stream=True)

def relayed(text):
    return httpx2.Client(transport=Relay()).post(URL, json=request(text)).json()["content"][0]["text"]

STYLES = [old, old_awaited, relayed]
"""

LANGCHAIN = """
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

claude, gpt = ChatAnthropic(model="claude-haiku-5-5", max_tokens=50), ChatOpenAI(model="gpt-4o")

async def awaited(text):
    return (await gpt.ainvoke(text)).text

STYLES = [lambda text: claude.invoke(text).text, lambda text: gpt.batch([text])[0].text, awaited]
"""


@pytest.mark.parametrize(
    ("library", "bot", "styles"),
    [("anthropic", ANTHROPIC, 6), ("openai", OPENAI, 5), ("httpx", HTTPX, 3), ("langchain_openai", LANGCHAIN, 3)],
    ids=lambda value: str(value)[:16].strip(),
)
def test_every_call_style(app, provider, library, bot, styles):
    pytest.importorskip(library)
    functions = bot_from(bot)["STYLES"]
    app.calls(provider)
    app.answer = lambda text, case: functions[case.metadata["style"]](text)
    provider.respond = lambda question, request: Says(f"about {question}", ("find", {"what": question}))
    app.settings(critical=["cases"], repeat=2)
    app.cases(
        {
            "input": q,
            "metadata": {"style": n},
            "equals": f"about {q}",
            "must_call": {"name": "find", "arguments": {"what": q}},
        }
        for n in range(styles)
        for q in (f"first {n}", f"second {n}")
    )
    calls = 4 * styles
    recorded = app.record()
    assert recorded.usage == (calls, 0, 100 * calls)
    assert recorded.data["usage"]["dollars"] > 0
    run = app.gate()
    assert (run.ending, run.usage, len(provider.questions)) == (("pass", 0), (0, calls, 0), calls)
