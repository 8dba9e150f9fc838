"""Every wire format that is intercepted, and the providers' own hosts.

A new provider is added here. A format decides what is metered, at any host. The list of hosts decides only what is
replayed by default.
"""

import re
from functools import lru_cache

from pytest_evalgate.llm.providers.anthropic import AnthropicMessages, ClaudeOnBedrock, ClaudeOnVertex
from pytest_evalgate.llm.providers.bedrock import BedrockConverse, OtherModelOnBedrock
from pytest_evalgate.llm.providers.cohere import CohereChat, CohereChatV1
from pytest_evalgate.llm.providers.embeddings import BedrockEmbeddings, Embeddings, GoogleEmbeddings, OllamaEmbeddings
from pytest_evalgate.llm.providers.gemini import Gemini
from pytest_evalgate.llm.providers.interactions import GeminiInteractionPoll, GeminiInteractions
from pytest_evalgate.llm.providers.ollama import Ollama
from pytest_evalgate.llm.providers.openai import OpenAIBackgroundPoll, OpenAIChat, OpenAIResponses
from pytest_evalgate.llm.providers.wire_format import WireFormat

# Where two share a path, the first that recognises the request has it.
WIRE_FORMATS: tuple[WireFormat, ...] = (
    AnthropicMessages(),
    OpenAIChat(),
    OpenAIResponses(),
    OpenAIBackgroundPoll(),
    Gemini(),
    GeminiInteractions(),
    GeminiInteractionPoll(),
    Ollama(),
    CohereChat(),
    CohereChatV1(),
    BedrockConverse(),
    ClaudeOnBedrock(),
    ClaudeOnVertex(),
    BedrockEmbeddings(),
    OtherModelOnBedrock(),
    GoogleEmbeddings(),
    OllamaEmbeddings(),
    Embeddings(),
)
FORMATS_BY_NAME = {wire_format.name: wire_format for wire_format in WIRE_FORMATS}

# Only a model is behind these. Ollama is left out, since a Modelfile may hold the very prompt under test.
# So is Azure, where a deployment can be pointed at another model.
_PROVIDER_HOST = re.compile(
    r"""
      api\.anthropic\.com
    | (\w+\.)?api\.openai\.com
    | bedrock-runtime(-fips)?\.[a-z0-9-]+\.(amazonaws\.com|api\.aws)
    | (bedrock-mantle|aws-external-anthropic)\.[a-z0-9-]+\.api\.aws
    | claude\.googleapis\.com
    | generativelanguage\.googleapis\.com
    | ([a-z0-9-]+-)?aiplatform(\.[a-z0-9-]+\.rep)?\.googleapis\.com
    | api\.cohere\.(com|ai)
    | api\.voyageai\.com
    | (api|codestral)\.mistral\.ai
    | api\.deepseek\.com
    | ([a-z0-9-]+\.)?api\.x\.ai
    | api\.groq\.com
    | api\.together\.(xyz|ai)
    | openrouter\.ai
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=1024)
def formats_for(method: str, path: str) -> list[WireFormat]:
    return [candidate for candidate in WIRE_FORMATS if candidate.method == method and candidate.path.search(path)]


def is_providers_own_host(host: str) -> bool:
    return bool(_PROVIDER_HOST.fullmatch(host))
