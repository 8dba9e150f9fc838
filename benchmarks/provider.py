"""A loopback stand-in for the Messages API, and for a user's own service at /chat. It prints its port.

A question always takes the same time (lognormal, median 0.93 s, sigma 0.35), so every contender waits alike. It bills by
Anthropic's published rules for prompt caching. A POST to /bill reads the bill, and starts afresh.
"""

import asyncio
import json
import math
import random
import re

CHARACTERS_PER_TOKEN = 4
OUTPUT_TOKENS = 100
MIN_CACHED_TOKENS = 512
# As multiples of an input token's price.
PRICES = {"input_tokens": 1, "cache_creation_input_tokens": 1.25, "cache_read_input_tokens": 0.1, "output_tokens": 5}

cached_prompts = set()
charges = []


def reply_to(question):
    return "Sorry, no idea." if int(question.split()[-1]) % 20 == 19 else "That takes 48 hours."


async def answer(request):
    question = request.get("message") or request["messages"][-1]["content"]
    system = request.get("system", "")
    prompt = system if isinstance(system, str) else "".join(block["text"] for block in system)
    prompt_tokens = len(prompt) // CHARACTERS_PER_TOKEN
    output_tokens = min(OUTPUT_TOKENS, request.get("max_tokens", OUTPUT_TOKENS))
    usage = dict.fromkeys(PRICES, 0) | {"input_tokens": 20, "output_tokens": output_tokens}
    is_cached = not isinstance(system, str) and "cache_control" in system[-1] and prompt_tokens >= MIN_CACHED_TOKENS
    if not is_cached:
        usage["input_tokens"] += prompt_tokens
    elif prompt in cached_prompts:
        usage["cache_read_input_tokens"] = prompt_tokens
    else:
        usage["cache_creation_input_tokens"] = prompt_tokens
    charges.append(sum(PRICES[kind] * tokens for kind, tokens in usage.items()))

    if prompt == "half a second":
        await asyncio.sleep(0.5)
    elif prompt != "instant":
        await asyncio.sleep(random.Random(question).lognormvariate(math.log(0.93), 0.35))
    if is_cached:  # only now, so calls that were sent together all pay for a write
        cached_prompts.add(prompt)
    if "message" in request:
        return {"reply": reply_to(question)}
    content = [{"type": "text", "text": reply_to(question)}]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "content": content}
    return message | {"stop_reason": "end_turn", "usage": usage}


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
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
