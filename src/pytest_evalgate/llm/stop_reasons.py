"""Why a model stopped writing, in each provider's words."""

CLOSED_BY_THE_APP = "closed_by_the_app"  # ours, for a stream of which the app had read enough

_NORMAL = {
    "",
    "end_turn",
    "stop_sequence",
    "tool_use",
    "stop",
    "tool_calls",
    "function_call",
    "completed",
    "eos",
    "complete",
    "tool_call",
}
# A turn is paused when server tools reach their limit. Unless the app goes on, the answer is as unfinished.
_TOKEN_LIMITS = {
    "max_tokens",
    "length",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
    "pause_turn",
}


def is_abnormal(stop_reason: str) -> bool:
    return stop_reason.lower() not in _NORMAL


def is_token_limit(stop_reason: str) -> bool:
    return stop_reason.lower() in _TOKEN_LIMITS
