"""Each provider's response, whole and as a stream's events. Every call uses 10 output tokens."""

import base64
import json
import struct
import zlib


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def messages(said, model):
    usage = {"input_tokens": said.tokens - 40, "cache_read_input_tokens": 30, "output_tokens": 10}
    blocks = [{"type": "text", "text": said.text}]
    whole = {"id": "m", "type": "message", "role": "assistant", "model": model, "content": blocks, "usage": usage}
    events = [
        {"type": "message_start", "message": whole | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in _halves(said.text)
        ),
        {"type": "content_block_stop", "index": 0},
    ]
    if said.tool:
        blocks.append(tool := {"type": "tool_use", "id": "t", "name": said.tool[0], "input": said.tool[1]})
        events.append({"type": "content_block_start", "index": 1, "content_block": tool | {"input": {}}})
        for half in _halves(json.dumps(said.tool[1])):
            events.append(
                {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": half}}
            )
        events.append({"type": "content_block_stop", "index": 1})
    events.append({"type": "message_delta", "delta": {"stop_reason": said.stop_reason}, "usage": {"output_tokens": 10}})
    return whole | {"stop_reason": said.stop_reason}, [*events, {"type": "message_stop"}]


def chat(said, model):
    usage = {"prompt_tokens": said.tokens - 10, "completion_tokens": 10, "total_tokens": said.tokens}
    usage["prompt_tokens_details"] = {"cached_tokens": 30}
    message = {"role": "assistant", "content": said.text}
    if said.tool:
        function = {"name": said.tool[0], "arguments": json.dumps(said.tool[1])}
        message["tool_calls"] = [{"index": 0, "id": "t", "type": "function", "function": function}]
    base = {"id": "c", "created": 0, "model": model}
    whole = base | {"object": "chat.completion", "usage": usage}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": "stop"}]
    chunk = base | {"object": "chat.completion.chunk"}
    return whole, [
        chunk | {"choices": [{"index": 0, "delta": message}]},
        chunk | {"choices": [], "usage": usage},
        "[DONE]",
    ]


def responses(said, model):
    content = [{"type": "output_text", "text": said.text, "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
    if said.tool:
        output.append(
            {"type": "function_call", "call_id": "t", "name": said.tool[0], "arguments": json.dumps(said.tool[1])}
        )
    usage = {"input_tokens": said.tokens - 10, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 30}}
    usage |= {"total_tokens": said.tokens, "output_tokens_details": {"reasoning_tokens": 0}}
    usage["input_tokens_details"]["cache_write_tokens"] = 0
    whole = {
        "id": "r",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "completed",
        "output": output,
        "usage": usage,
    }
    return whole, [
        {"type": "response.output_text.delta", "delta": said.text},
        {"type": "response.completed", "response": whole},
    ]


def converse(said, model):
    usage = {
        "inputTokens": said.tokens - 40,
        "cacheReadInputTokens": 30,
        "outputTokens": 10,
        "totalTokens": said.tokens,
    }
    ending = {"usage": usage, "metrics": {"latencyMs": 1}}
    blocks = [{"text": said.text}]
    events = [("messageStart", {"role": "assistant"})]
    events += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": half}}) for half in _halves(said.text)]
    if said.tool:
        tool = {"toolUseId": "t", "name": said.tool[0]}
        blocks.append({"toolUse": tool | {"input": said.tool[1]}})
        events.append(("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": tool}}))
        for half in _halves(json.dumps(said.tool[1])):
            events.append(("contentBlockDelta", {"contentBlockIndex": 1, "delta": {"toolUse": {"input": half}}}))
    events += [("messageStop", {"stopReason": said.stop_reason}), ("metadata", ending)]
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": said.stop_reason}
    return whole | ending, events


def invoke_model(said, model):
    whole, events = messages(said, model)
    return whole, [("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}) for event in events]


def gemini(said, model):
    def response(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}], "modelVersion": model}

    counts = {"promptTokenCount": said.tokens - 10, "cachedContentTokenCount": 30, "candidatesTokenCount": 6}
    usage = {"usageMetadata": counts | {"thoughtsTokenCount": 4}}
    parts = [{"text": "a private thought", "thought": True}, *({"text": half} for half in _halves(said.text))]
    if said.tool:
        parts.append({"functionCall": {"name": said.tool[0], "args": said.tool[1]}})
    finish_reason = {"end_turn": "STOP"}.get(said.stop_reason, said.stop_reason.upper())
    events = [*(response([part]) for part in parts[:-1]), response(parts[-1:], finishReason=finish_reason) | usage]
    return response(parts, finishReason=finish_reason) | usage, events


def interactions(said, model):
    usage = {"total_input_tokens": said.tokens - 10, "total_cached_tokens": 30, "total_output_tokens": 6}
    ending = {"id": "i", "model": model, "status": "completed", "usage": usage | {"total_thought_tokens": 4}}
    thought = {"type": "thought", "summary": [{"type": "text", "text": "a private thought"}]}
    steps = [thought, {"type": "model_output", "content": [{"type": "text", "text": said.text}]}]

    def event(kind, index, **more):
        return {"event_type": f"step.{kind}", "index": index, **more}

    events = [
        {"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}},
        event("start", 0, step=thought),
        event("start", 1, step={"type": "model_output"}),
        *(event("delta", 1, delta={"type": "text", "text": half}) for half in _halves(said.text)),
    ]
    if said.tool:
        steps.append(call := {"type": "function_call", "id": "t", "name": said.tool[0], "arguments": said.tool[1]})
        events.append(event("start", 2, step=call | {"arguments": {}}))
        for half in _halves(json.dumps(said.tool[1])):
            events.append(event("delta", 2, delta={"type": "arguments_delta", "arguments": half}))
    return ending | {"steps": steps}, [*events, {"event_type": "interaction.completed", "interaction": ending}]


def ollama(said, model):
    def line(text, **more):
        return {"model": model, "message": {"role": "assistant", "content": text, **more}, "done": False}

    tools = {"tool_calls": [{"function": {"name": said.tool[0], "arguments": said.tool[1]}}]} if said.tool else {}
    done_reason = {"end_turn": "stop", "max_tokens": "length"}[said.stop_reason]
    ending = {"done": True, "done_reason": done_reason, "prompt_eval_count": said.tokens - 10, "eval_count": 10}
    first, second = _halves(said.text)
    return line(said.text, **tools) | ending, [line(first), line(second, **tools), line("") | ending]


def cohere(said, model):
    usage = {"billed_units": {"input_tokens": said.tokens - 10, "output_tokens": 10}}
    ending = {"finish_reason": {"end_turn": "COMPLETE"}.get(said.stop_reason, said.stop_reason.upper()), "usage": usage}
    message = {"role": "assistant", "content": [{"type": "text", "text": said.text}]}
    events = [
        {"type": "content-delta", "delta": {"message": {"content": {"text": half}}}} for half in _halves(said.text)
    ]
    if said.tool:
        arguments = json.dumps(said.tool[1])
        call = {"id": "t", "type": "function", "function": {"name": said.tool[0], "arguments": ""}}
        message["tool_calls"] = [call | {"function": {"name": said.tool[0], "arguments": arguments}}]
        events.append({"type": "tool-call-start", "delta": {"message": {"tool_calls": call}}})
        for half in _halves(arguments):
            events.append(
                {"type": "tool-call-delta", "delta": {"message": {"tool_calls": {"function": {"arguments": half}}}}}
            )
    return {"id": "c", "message": message, **ending}, [*events, {"type": "message-end", "delta": ending}]


def cohere_v1(said, model):
    meta = {"billed_units": {"input_tokens": said.tokens - 10, "output_tokens": 10}}
    whole = {"text": said.text, "generation_id": "g", "finish_reason": "COMPLETE", "meta": meta}
    if said.tool:
        whole["tool_calls"] = [{"name": said.tool[0], "parameters": said.tool[1]}]
    events = [{"event_type": "text-generation", "text": half} for half in _halves(said.text)]
    return whole, [*events, {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": whole}]


def embeddings(said, model):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    return {"object": "list", "model": model, "data": data, "usage": {"prompt_tokens": said.tokens}}, []


def server_sent_event(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def json_line(event):
    return json.dumps(event).encode() + b"\n"


def aws_frame(event):
    name, payload = event
    kind = "exception" if name.endswith("Exception") else "event"
    headers = b""
    for key, value in ((":message-type", kind), (f":{kind}-type", name)):
        headers += struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame += zlib.crc32(frame).to_bytes(4) + headers + body
    return frame + zlib.crc32(frame).to_bytes(4)


SERVER_SENT = ("text/event-stream", server_sent_event)
JSON_LINES = ("application/x-ndjson", json_line)
AWS = ("application/vnd.amazon.eventstream", aws_frame)

# By how the path ends: what makes the response, and how its stream is framed.
FORMATS = {
    "/v1/messages": (messages, SERVER_SENT),
    "awPredict": (messages, SERVER_SENT),
    "/chat/completions": (chat, SERVER_SENT),
    "/responses": (responses, SERVER_SENT),
    "/invoke": (invoke_model, AWS),
    "/invoke-with-response-stream": (invoke_model, AWS),
    "/converse": (converse, AWS),
    "/converse-stream": (converse, AWS),
    "enerateContent": (gemini, SERVER_SENT),
    "/interactions": (interactions, SERVER_SENT),
    "/api/chat": (ollama, JSON_LINES),
    "/v2/chat": (cohere, SERVER_SENT),
    "/v1/chat": (cohere_v1, JSON_LINES),
    "/embeddings": (embeddings, SERVER_SENT),
}


def format_for(path):
    return next((found for ending, found in FORMATS.items() if path.endswith(ending)), None)
