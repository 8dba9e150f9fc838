"""A loopback stand-in for the Messages API, and for a user's own service at /chat. It prints its port.

A question always takes the same time (lognormal, median 0.93 s, sigma 0.35), so every contender waits alike.
"""

import asyncio
import json
import math
import random
import re


def reply_to(question):
    return "Sorry, no idea." if int(question.split()[-1]) % 20 == 19 else "That takes 48 hours."


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            request = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
            question = request.get("message") or request["messages"][-1]["content"]
            if request.get("system") != "instant":
                await asyncio.sleep(random.Random(question).lognormvariate(math.log(0.93), 0.35))
            message = {
                "id": "msg_1",
                "type": "message",
                "role": "assistant",
                "model": request.get("model"),
                "content": [{"type": "text", "text": reply_to(question)}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 900, "output_tokens": 40},
            }
            body = json.dumps({"reply": reply_to(question)} if "message" in request else message).encode()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
            writer.write(b"content-length: %d\r\n\r\n%b" % (len(body), body))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
