"""Real client libraries on loopback. A test is skipped without its library; `--group clients` installs them all.

Each bot defines `STYLES`: functions that ask the model, and return the library's own result where there is one.
"""

import json
import threading

import pytest
from support.app import bot_from
from support.files import rows
from support.provider import Fails, Says

SHARED = """
import json, os
URL = os.environ["ANTHROPIC_BASE_URL"]
PROMPT = "Only in the prompt."
HAIKU = "claude-haiku-4-5"

def user(text):
    return [{"role": "user", "content": text}]

def find(order: int) -> str:
    "Find an order."
    return "sent"
"""

CLAUDE_IN_THE_CLOUDS = """
import anthropic
bedrock = anthropic.AnthropicBedrock(aws_access_key="a", aws_secret_key="b", aws_region="us-east-1", base_url=URL)
vertex = anthropic.AnthropicVertex(region="us-east5", project_id="p", access_token="t", base_url=URL + "/v1")

def style(client, **more):
    return lambda text: client.messages.create(model=HAIKU, max_tokens=9, system=PROMPT, messages=user(text), **more)

STYLES = [style(bedrock), style(bedrock, stream=True), style(vertex), style(vertex, stream=True)]
"""

OPENAI = """
import openai
client = openai.OpenAI()
STYLES = [
    lambda text: client.chat.completions.create(model="gpt-4o", messages=user(text)),
    lambda text: client.chat.completions.create(model="gpt-4o", messages=user(text), stream=True),
    lambda text: client.responses.create(model="gpt-4o", instructions=PROMPT, input=text),
    lambda text: client.responses.create(model="gpt-4o", input=text, stream=True),
]
"""

BOTO3 = """
import boto3, botocore.config
client = boto3.client(
    "bedrock-runtime", region_name="us-east-1", endpoint_url=URL, aws_access_key_id="a", aws_secret_access_key="b",
    config=botocore.config.Config(retries={"total_max_attempts": 1}),
)
MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"

def conversation(text):
    return {"modelId": MODEL, "system": [{"text": PROMPT}], "messages": [{"role": "user", "content": [{"text": text}]}]}

def invocation(text):
    return {"modelId": MODEL, "body": json.dumps({"anthropic_version": "1", "max_tokens": 9, "messages": user(text)})}

def converse_stream(text):
    for event in client.converse_stream(**conversation(text))["stream"]:
        yield event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")

def invoke_stream(text):
    for event in client.invoke_model_with_response_stream(**invocation(text))["body"]:
        yield json.loads(event["chunk"]["bytes"])

STYLES = [
    lambda text: client.converse(**conversation(text)), converse_stream,
    lambda text: client.invoke_model(**invocation(text)), invoke_stream,
]
"""

GEMINI = """
from google import genai
client = genai.Client(api_key="dummy", http_options={"base_url": URL})
OPTIONS = {"model": "gemini-2.5-flash", "config": {"system_instruction": PROMPT}}
STYLES = [
    lambda text: client.models.generate_content(contents=text, **OPTIONS),
    lambda text: client.models.generate_content_stream(contents=text, **OPTIONS),
    lambda text: client.aio.models.generate_content(contents=text, **OPTIONS),
    lambda text: client.aio.models.generate_content_stream(contents=text, **OPTIONS),
]
"""

INTERACTIONS = """
from google import genai
client = genai.Client(api_key="dummy", http_options={"base_url": URL, "retry_options": {"attempts": 1}})
OPTIONS = {"model": "gemini-2.5-flash", "system_instruction": PROMPT}
STYLES = [
    lambda text: client.interactions.create(input=text, **OPTIONS),
    lambda text: client.interactions.create(input=text, stream=True, **OPTIONS),
    lambda text: client.aio.interactions.create(input=text, **OPTIONS),
    lambda text: client.aio.interactions.create(input=text, stream=True, **OPTIONS),
]
"""

URLLIB = """
from urllib.request import Request, urlopen

def post(text, **more):
    body = json.dumps({"model": HAIKU, "system": PROMPT, "messages": user(text), **more}).encode()
    return urlopen(Request(URL + "/v1/messages", body, {"Accept-Encoding": "gzip"}))

def streamed(text):
    with post(text, stream=True) as response:
        yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))

STYLES = [lambda text: json.load(post(text)), streamed]
"""

OLLAMA = """
import ollama
client = ollama.Client(host=URL)
STYLES = [lambda text: client.chat("llama3", user(text)), lambda text: client.chat("llama3", user(text), stream=True)]
"""

COHERE = """
import cohere
client = cohere.ClientV2("dummy", base_url=URL, max_retries=0)
old_client = cohere.Client("dummy", base_url=URL, max_retries=0)
STYLES = [
    lambda text: client.chat(model="command-r", messages=user(text)),
    lambda text: client.chat_stream(model="command-r", messages=user(text)),
    lambda text: old_client.chat(model="command-r", message=text),
]
"""

LITELLM = """
import litellm
litellm.telemetry = False
AWS = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_region_name": "us-east-1"}
STYLES = [
    lambda text: litellm.completion("anthropic/" + HAIKU, user(text), api_base=URL),
    lambda text: litellm.acompletion("anthropic/" + HAIKU, user(text), api_base=URL),
    lambda text: litellm.acompletion("openai/gpt-4o", user(text), api_base=URL + "/v1"),
    lambda text: litellm.completion("bedrock/converse/amazon.nova-lite-v1:0", user(text), api_base=URL, **AWS),
]
"""

PLAIN_HTTP = """
import aiohttp, requests, urllib3
ADDRESS = URL + "/v1/messages"

def body(text, **more):
    return {"model": HAIKU, "system": PROMPT, "messages": user(text), **more}

def events(lines):
    return (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))

def with_requests(text):
    response = requests.post(ADDRESS, json=body(text))
    response.raise_for_status()
    return response.json()

def streamed_with_requests(text):
    with requests.post(ADDRESS, json=body(text, stream=True), stream=True) as response:
        yield from events(response.iter_lines())

async def with_aiohttp(text):
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(ADDRESS, json=body(text)) as response:
        return await response.json()

async def streamed_with_aiohttp(text):
    async with aiohttp.ClientSession() as session, session.post(ADDRESS, json=body(text, stream=True)) as response:
        async for line in response.content:
            for event in events([line]):
                yield event

STYLES = [
    with_requests, streamed_with_requests, with_aiohttp, streamed_with_aiohttp,
    lambda text: urllib3.request("POST", ADDRESS, json=body(text)).json(),
]
"""

LANGCHAIN = """
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
model = ChatAnthropic(model=HAIKU, max_tokens=9)
agent = create_agent(model, [find], system_prompt=PROMPT)
STYLES = [model.invoke, model.stream, lambda text: agent.invoke({"messages": user(text)})]
"""

LLAMA_INDEX = """
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.response.schema import Response
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai import OpenAI
model = OpenAI(model="gpt-4o", api_base=URL + "/v1", max_retries=0)
retrieved = [NodeWithScore(node=TextNode(text=PROMPT))]

async def run_agent(text):
    return await FunctionAgent(llm=model, tools=[find], system_prompt=PROMPT, streaming=False).run(text)

STYLES = [
    model.complete, model.stream_complete, lambda text: model.chat([ChatMessage(content=text)]), run_agent,
    lambda text: Response(model.complete(text).text, retrieved),
]
"""

PYDANTIC_AI = """
from pydantic_ai import Agent
STYLES = [Agent("anthropic:" + HAIKU, instructions=PROMPT, tools=[find]).run]
"""

AGENTS = """
import agents, openai, uuid
model = agents.OpenAIResponsesModel("gpt-4o", openai.AsyncOpenAI())

def run(text):
    # As the SDK does by itself at OpenAI's own address.
    settings = agents.ModelSettings(extra_body={"prompt_cache_key": uuid.uuid4().hex})
    agent = agents.Agent("bot", instructions=PROMPT, tools=[agents.function_tool(find)], model=model, model_settings=settings)
    return agents.Runner.run(agent, text)

STYLES = [run]
"""

# With the package that each needs.
BOTS = {
    "claude-in-the-clouds": ("boto3", CLAUDE_IN_THE_CLOUDS),
    "openai": ("openai", OPENAI),
    "boto3": ("boto3", BOTO3),
    "gemini": ("google.genai", GEMINI),
    "interactions": ("google.genai.interactions", INTERACTIONS),
    "urllib": ("urllib.request", URLLIB),
    "ollama": ("ollama", OLLAMA),
    "cohere": ("cohere", COHERE),
    "litellm": ("litellm", LITELLM),
    "plain-http": ("aiohttp", PLAIN_HTTP),
    "langchain": ("langchain.agents", LANGCHAIN),
    "llama-index": ("llama_index.llms.openai", LLAMA_INDEX),
    "pydantic-ai": ("pydantic_ai", PYDANTIC_AI),
    "agents": ("agents", AGENTS),
}


def styles_of(name):
    package, source = BOTS[name]
    pytest.importorskip(package)
    return bot_from(SHARED + source)["STYLES"]


def call_a_tool_once(question, request):
    has_its_result = '"sent"' in json.dumps(request)
    return Says("It is sent.", None if has_its_result else ("find", {"order": 17}))


@pytest.mark.parametrize("name", BOTS)
def test_each_style_is_graded_on_its_reply_metered_replayed_and_fails_in_an_outage(app, provider, monkeypatch, name):
    monkeypatch.setattr("pytest_evalgate.llm.retries.FIRST_WAIT", 0.01)
    styles = styles_of(name)
    provider.respond = call_a_tool_once
    app.calls(provider)
    app.answer = lambda text, case: styles[case.metadata["style"]](text)
    app.settings(critical=["cases"], repeat=1)
    checks = {
        "equals": "It is sent.",
        "must_not_contain": ["only in the prompt", "where is", "private thought"],
        "must_call": {"name": "find", "arguments": {"order": 17}},
    }
    app.cases(
        {"id": f"style-{n}", "input": f"Where is {n}?", "metadata": {"style": n}, **checks} for n in range(len(styles))
    )

    recorded = app.record()
    calls = len(provider.questions)
    assert calls >= len(styles)
    assert recorded.usage == (calls, 0, 100 * calls)
    assert (recorded.data["usage"]["dollars"] is None) == (name == "ollama")

    run = app.gate()
    assert (run.ending, run.usage, len(provider.questions)) == (("pass", 0), (0, calls, 0), calls)

    provider.respond = lambda question, request: Fails(503)
    provider.questions.clear()
    app.gate(fresh=True)
    problems = [attempt.problems for attempt in app.report.evidence.attempts]
    assert ["got HTTP 503" in problem for (problem,) in problems] == [True] * len(styles)
    assert len(provider.questions) == 3 * len(styles)


@pytest.mark.parametrize("style", [1, 3], ids=["requests", "aiohttp"])
def test_a_stream_reaches_the_app_as_it_arrives(app, provider, style):
    stream = styles_of("plain-http")[style]
    go_on = threading.Event()
    provider.respond = lambda question, request: Says("ok now", pause=lambda: go_on.wait(60))

    def answer(text):
        for event in stream(text):
            go_on.set()
            yield event

    async def answer_async(text):
        async for event in stream(text):
            go_on.set()
            yield event

    app.answer = answer if style == 1 else answer_async
    app.settings(timeout=20)
    app.cases(rows("faq", 1))
    assert app.focused().status_list == ["passed"]


def test_urllib3s_own_retries_and_ours_do_not_multiply(app, provider):
    urllib3 = pytest.importorskip("urllib3")
    retries = urllib3.Retry(total=2, status_forcelist=[503], allowed_methods=None)
    provider.respond = lambda question, request: Fails(503)
    app.answer = lambda text: urllib3.request(
        "POST", f"{provider.url}/v1/messages", json={"model": "m", "input": text}, retries=retries
    )
    app.cases(rows("faq", 1))
    assert (app.focused().status_list, len(provider.questions)) == (["error"], 3)


def test_the_answers_of_respx_are_never_cached(app, provider):
    respx = pytest.importorskip("respx")
    httpx = pytest.importorskip("httpx")
    address = f"{provider.url}/v1/messages"
    provider.respond = lambda question, request: "no"
    app.calls(provider)
    app.answer = lambda text: httpx.post(address, json={"model": "m", "input": text}).json()["content"][0]["text"]
    app.cases(rows("faq", 1))
    with respx.mock as router:
        router.post(address).respond(json={"content": [{"type": "text", "text": "ok"}]})
        app.record()
    assert app.gate().ending == ("regressed", 1)


@pytest.mark.parametrize("options", [{}, {"version": "v2"}])
def test_a_paused_graph_replies_with_its_question_and_bans_skip_its_input(app, options):
    graphs = pytest.importorskip("langgraph.graph")
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import interrupt

    builder = graphs.StateGraph(graphs.MessagesState)
    builder.add_node("ask", lambda state: interrupt("Shall I go ahead?"))
    builder.add_edge(graphs.START, "ask")
    graph = builder.compile(checkpointer=InMemorySaver())
    app.answer = lambda text: graph.invoke({"messages": [text]}, {"configurable": {"thread_id": text}}, **options)
    app.cases(
        [
            {"input": "Refund me", "must_not_contain": "refund", "equals": "Shall I go ahead?"},
            {"input": "Cancel it", "must_not_contain": "go ahead"},
        ]
    )
    assert app.focused().status_list == ["passed", "failed"]
