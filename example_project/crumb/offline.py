"""A stand-in for the model: it answers with the passage of the prompt that best fits the question."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from math import log
from typing import Any

NO_IDEA = "I'm not sure about that, sorry. Could you put it another way?"
_FILLER = (
    "a an and any are at be but by can could do does for from get got have how i if in is it its me much my "
    "of on or our s so t that the there they this to us was we what when where which will with would you your"
)


def reply(prompt: str, chat: list[dict[str, str]], find_order: Callable[[int], Any]) -> str:
    asked = [message["content"] for message in chat if message["role"] == "user"]
    if number := re.search(r"order\D{0,8}(\d{4})\b", asked[-1], re.IGNORECASE):
        order = find_order(int(number[1]))
        return f"Order {number[1]} is {order['status']}." if order else "I can't find that order on your account."
    # Earlier turns say what the last one is about.
    weights = dict.fromkeys(_stems(" ".join(asked[:-1])), 0.4) | dict.fromkeys(_stems(asked[-1]), 1.0)
    fit, passage = max(
        (
            (sum(weight * words.get(stem, 0) for stem, weight in weights.items()), text)
            for text, words in _index(prompt)
        ),
        key=lambda pair: pair[0],
        default=(0, ""),
    )
    return passage if fit else NO_IDEA


@cache
def _index(prompt: str) -> list[tuple[str, dict[str, float]]]:
    """Each paragraph under a ## heading, with its words weighted by how rare they are in the prompt."""
    passages = []
    for section in prompt.split("\n## ")[1:]:
        heading, *paragraphs = re.split(r"\n\s*\n", section.strip())
        passages += [(" ".join(text.split()), Counter(_stems(f"{heading} {text}"))) for text in paragraphs]
    spread = Counter(stem for _, stems in passages for stem in stems)
    return [
        (text, {stem: log(1 + len(passages) / spread[stem]) * (1 + log(n) / 4) for stem, n in stems.items()})
        for text, stems in passages
    ]


def _stems(text: str) -> list[str]:
    words = (word for word in re.findall(r"[a-z]+", text.lower()) if word not in _FILLER.split())
    return [re.sub(r"(?<=...)(ing|ed|es|e|(?<!s)s)$", "", word)[:6] for word in words]
