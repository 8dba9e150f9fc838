"""Every wire format that is intercepted."""

from pytest_evalgate.llm.providers.anthropic_messages import AnthropicMessages
from pytest_evalgate.llm.providers.openai_chat import OpenAIChat
from pytest_evalgate.llm.providers.openai_responses import OpenAIResponses
from pytest_evalgate.llm.providers.wire_format import WireFormat

WIRE_FORMATS = (AnthropicMessages(), OpenAIChat(), OpenAIResponses())
PROVIDER_HOSTS = ("api.anthropic.com", "api.openai.com")


def format_for_path(path: str) -> WireFormat | None:
    for wire_format in WIRE_FORMATS:
        if path.endswith(wire_format.path_endings):
            return wire_format
    return None
