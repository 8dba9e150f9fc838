"""Estimated cost in US dollars, from the prices bundled with genai-prices.

Loading them takes half a second, so it is left until a report needs it. The budget can't wait for that, which is
why each wire format also counts tokens itself.
"""

import ipaddress
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

lazy from genai_prices import Usage, calc_price, extract_usage
lazy from genai_prices.types import ModelInfo, Provider

from pytest_evalgate.gate.attempt import Billing, Price, Tokens
from pytest_evalgate.llm.providers.registry import FORMATS_BY_NAME

LOCAL_HOST = "local"

_LOCAL_NAME = re.compile(r"[^.]+|.+\.(local|localhost|internal)")
# Nobody can run these themselves, so a local address in front of one is a gateway.
_HOSTED_ONLY = re.compile(r"claude|gemini|(^|/)(gpt-(?!oss)|o\d|text-embedding-(3|ada)|voyage-)", re.IGNORECASE)
_NOT_IN_THE_PRICE_LIST = (LookupError, ValueError, TypeError)


class BilledCall(NamedTuple):
    """All that a call's price depends on."""

    model: str
    tokens: Tokens
    billing: Billing | None = None


def billing_host(host: str) -> str:
    """An address on the user's own machine or network says nothing more than that."""
    try:
        is_local = not ipaddress.ip_address(host).is_global
    except ValueError:
        is_local = bool(_LOCAL_NAME.fullmatch(host))
    return LOCAL_HOST if is_local else host


def total_dollars(calls: Iterable[BilledCall]) -> tuple[float, list[str]]:
    """What the calls cost, and the models that this leaves out because they have no price."""
    dollars = 0.0
    unpriced = set()
    for call, number in Counter(calls).items():
        if call.tokens.total == 0:
            continue
        each = price(call)
        if each is None:
            unpriced.add(call.model)
        else:
            dollars += each * number
    return dollars, sorted(unpriced)


def price(call: BilledCall) -> float | None:
    """None for a model that has no price."""
    billing = call.billing or Billing()
    found = _find_model(call.model, billing.api, billing.host)
    if found is None:
        return None
    provider, model = found
    for usage in _readings_of_usage(call.tokens, billing):
        with suppress(*_NOT_IN_THE_PRICE_LIST):
            return float(model.calc_price(usage, provider).total_price) or None
    return None


def price_per_token(model: str, billing: Billing) -> Price | None:
    """The model's list price. Some charge more for a very long prompt, which this leaves out."""
    without_usage = Billing(billing.api, billing.host)
    for_input = price(BilledCall(model, Tokens(input=1000), without_usage))
    if for_input is None:
        return None
    for_both = price(BilledCall(model, Tokens(input=1000, output=1000), without_usage)) or for_input
    return Price(round(1000 * for_input, 6), round(1000 * (for_both - for_input), 6))


@lru_cache(maxsize=256)
def _find_model(name: str, api: str, host: str) -> tuple[Provider, ModelInfo] | None:
    for model_name, seller in _ways_to_look_up(name, api, host):
        with suppress(*_NOT_IN_THE_PRICE_LIST):
            found = calc_price(Usage(), model_name, **seller)
            return found.provider, found.model
    return None


def _ways_to_look_up(name: str, api: str, host: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The model's name, and who sells it. The surest way comes first."""
    wire_format = FORMATS_BY_NAME.get(api)
    if wire_format and wire_format.is_local:
        return
    if host and host != LOCAL_HOST:
        yield name, {"provider_api_url": f"https://{host}/"}
    if wire_format and wire_format.seller:
        yield name, {"provider_id": wire_format.seller}
    elif host == LOCAL_HOST and not _HOSTED_ONLY.search(name):
        return
    yield name, {}
    vendor, _, bare_name = name.rpartition("/")  # gateways write openai/gpt-5
    if vendor:
        yield bare_name, {}
    yield bare_name, {"provider_id": "openai"}  # whose embedding models aren't known by their names


def _readings_of_usage(tokens: Tokens, billing: Billing) -> Iterator[Usage]:
    """The provider's own figures also have web searches, audio and how long a cache write lasts. Ours don't."""
    wire_format = FORMATS_BY_NAME.get(billing.api)
    reader = wire_format.price_list_reader if wire_format else None
    if reader and billing.usage:
        with suppress(*_NOT_IN_THE_PRICE_LIST):
            body = {reader.usage_key: json.loads(billing.usage)}
            yield extract_usage(body, provider_id=reader.provider, api_flavor=reader.flavor).usage
    yield Usage(
        input_tokens=tokens.all_input,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
