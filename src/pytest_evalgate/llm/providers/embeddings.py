"""Embeddings, from any of the providers.

They are metered and replayed, but are auxiliary: one that succeeded doesn't show that a model answered the case.
"""

import re

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.providers.openai import with_azure_deployment
from pytest_evalgate.llm.providers.wire_format import Json, ModelResponse, WireFormat, count_at, reported

_VECTOR_FIELDS = ("data", "embedding", "embeddings", "predictions")
_TOKEN_COUNTS = (
    ("usage", "prompt_tokens"),  # OpenAI and Mistral
    ("usage", "total_tokens"),  # Voyage
    ("meta", "billed_units", "input_tokens"),  # Cohere
    ("prompt_eval_count",),  # Ollama
    ("inputTextTokenCount",),  # Titan
    ("usageMetadata", "promptTokenCount"),  # Gemini
)


class Embeddings(WireFormat):
    """The body names the model: OpenAI, Azure, Mistral, Voyage and Cohere."""

    name = "embeddings"
    path = re.compile(r"/embeddings$|/v[12]/embed$")
    is_auxiliary = True
    is_deterministic = True

    def requested_model(self, path: str, body: Json) -> str | None:
        return super().requested_model(path, with_azure_deployment(path, body))

    def is_answer(self, body: Json) -> bool:
        return any(isinstance(body.get(name), list | dict) for name in _VECTOR_FIELDS)

    def read(self, body: Json) -> ModelResponse:
        tokens = max(count_at(body, *keys) for keys in _TOKEN_COUNTS)
        return ModelResponse(model=body.get("model"), tokens=reported(Tokens(input=tokens)))


class OllamaEmbeddings(Embeddings):
    """From a model on the user's own machine."""

    name = "ollama-embeddings"
    path = re.compile(r"/api/(embed|embeddings)$")
    is_local = True


class GoogleEmbeddings(Embeddings):
    """The path names the model."""

    name = "google-embeddings"
    path = re.compile(r"/models/(?P<model>[^/]*embed[^/]*):(embedContent|batchEmbedContents|predict)$")
    seller = "google"


class BedrockEmbeddings(Embeddings):
    """The path names the model."""

    name = "bedrock-embeddings"
    path = re.compile(r"/model/(?P<model>.*embed.*)/invoke$")
    seller = "aws"
