"""A loopback stand-in for Anthropic's Messages, OpenAI's Chat Completions, and a user's own service at /chat.

It prints its port. A question always takes the same time (lognormal, median 0.93 s, sigma 0.35), so every contender waits
alike. It bills by each provider's published rules for prompt caching. A POST to /bill reads the bill, and starts afresh.
"""

import asyncio
import json
import math
import random
import re
from collections import Counter

CHARACTERS_PER_TOKEN = 4
OUTPUT_TOKENS = 100
QUESTION_TOKENS = 20
MIN_CACHED_BY_CLAUDE = 512
MIN_CACHED_BY_GPT = 1024
# As multiples of an input token's price. Claude Haiku 5.5 and GPT-5.6 Sol have the same.
PRICES = {"input": 1, "write": 1.25, "read": 0.1, "output": 5}

cached_prompts = set()
charges = []


def reply_to(question):
    return "Sorry, no idea." if int(question.split()[-1]) % 20 == 19 else "That takes 48 hours."


def claude_tokens(prompt, is_marked):
    """Nothing is cached without a mark."""
    prompt_tokens = len(prompt) // CHARACTERS_PER_TOKEN
    if not is_marked or prompt_tokens < MIN_CACHED_BY_CLAUDE:
        return Counter(input=prompt_tokens + QUESTION_TOKENS)
    if prompt in cached_prompts:
        return Counter(read=prompt_tokens, input=QUESTION_TOKENS)
    return Counter(write=prompt_tokens, input=QUESTION_TOKENS)


def gpt_tokens(prompt, is_marked):
    """From GPT-5.6 on, a long request is written up to the end of its question, which no other case can read."""
    prompt_tokens = len(prompt) // CHARACTERS_PER_TOKEN
    if prompt_tokens < MIN_CACHED_BY_GPT:
        return Counter(input=prompt_tokens + QUESTION_TOKENS)
    if is_marked and prompt in cached_prompts:
        return Counter(read=prompt_tokens, write=QUESTION_TOKENS)
    return Counter(write=prompt_tokens + QUESTION_TOKENS)


def as_message(model, text, tokens):
    usage = {"input_tokens": tokens["input"], "output_tokens": tokens["output"]}
    usage |= {"cache_creation_input_tokens": tokens["write"], "cache_read_input_tokens": tokens["read"]}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    return message | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": usage}


def as_completion(model, text, tokens):
    usage = {"prompt_tokens": tokens.total() - tokens["output"], "completion_tokens": tokens["output"]}
    usage["prompt_tokens_details"] = {"cached_tokens": tokens["read"], "cache_write_tokens": tokens["write"]}
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return {"id": "chatcmpl-1", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


async def answer(request):
    question = request.get("message") or request["messages"][-1]["content"]
    is_gpt = request.get("model", "").startswith("gpt")
    system = request["messages"][0]["content"] if is_gpt else request.get("system", "")
    prompt = system if isinstance(system, str) else "".join(block["text"] for block in system)
    is_marked = not isinstance(system, str) and ("prompt_cache_breakpoint" if is_gpt else "cache_control") in system[-1]
    tokens = gpt_tokens(prompt, is_marked) if is_gpt else claude_tokens(prompt, is_marked)
    tokens["output"] = min(OUTPUT_TOKENS, request.get("max_tokens", OUTPUT_TOKENS))
    charges.append(sum(PRICES[kind] * count for kind, count in tokens.items()))

    if prompt == "half a second":
        await asyncio.sleep(0.5)
    elif prompt != "instant":
        await asyncio.sleep(random.Random(question).lognormvariate(math.log(0.93), 0.35))
    if is_marked:  # only now, so calls that were sent together all pay for a write
        cached_prompts.add(prompt)
    if "message" in request:
        return {"reply": reply_to(question)}
    if is_gpt:
        return as_completion(request["model"], reply_to(question), tokens)
    return as_message(request["model"], reply_to(question), tokens)


def as_stream(message):
    """In 300 pieces."""
    pieces = [message["content"][0]["text"], *[" more"] * 299]
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": it}} for it in pieces),
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def take_bill():
    total = sum(charges)
    charges.clear()
    cached_prompts.clear()
    return total


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            request = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
            result = take_bill() if head.startswith(b"POST /bill") else await answer(request)
            body = as_stream(result) if request.get("stream") else json.dumps(result).encode()
            content_type = b"text/event-stream" if request.get("stream") else b"application/json"
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n" % content_type)
            writer.write(b"content-length: %d\r\n\r\n%b" % (len(body), body))
    except asyncio.IncompleteReadError, ConnectionError:
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
