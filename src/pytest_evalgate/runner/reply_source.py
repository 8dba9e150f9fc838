"""Which of an attempt's model calls its reply came from. The app may have trimmed the text, or changed its markup."""

import re
from collections.abc import Sequence

from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.stop_reasons import is_token_limit
from pytest_evalgate.suite.json_values import strings_in
from pytest_evalgate.suite.reply import TargetReply

TELLING_LENGTH = 20  # letters and digits; fewer could be in a reply by chance
OPENING_LENGTH = 8


def was_cut_off(reply: TargetReply, answers: Sequence[ModelResponse]) -> bool:
    """Whether the reply itself was cut at a token limit. A router that asks for one token is cut too, which is fine."""
    if is_token_limit(reply.stop_reason):
        return True
    if not any(is_token_limit(answer.stop_reason) for answer in answers):
        return False
    texts = _texts_of([reply])
    for answer in reversed(answers):  # a later call may have gone on where an earlier one was cut
        if _is_the_source(_letters_and_digits(answer.text), texts):
            return is_token_limit(answer.stop_reason)
    # The model may have spent all its tokens on reasoning, which leaves the app to make something up.
    last = answers[-1]
    return is_token_limit(last.stop_reason) and not last.text.strip()


def uses_part_of_a_stream(replies: Sequence[TargetReply], part: ModelResponse) -> bool:
    """Whether the app stopped reading because it had enough, and not because it gave up."""
    if part.tool_calls:
        return True
    received = _letters_and_digits(part.text)
    texts = _texts_of(replies)
    if len(received) < OPENING_LENGTH:  # so few letters could be in any apology
        return any(text.startswith(received) or text in received for text in texts)
    return any(received[:OPENING_LENGTH] in text or text in received for text in texts)


def _is_the_source(answer: str, reply_texts: Sequence[str]) -> bool:
    if not answer:
        return False
    if len(answer) < TELLING_LENGTH:
        return any(text.endswith(answer) for text in reply_texts)
    opening = answer[:TELLING_LENGTH]
    ending = answer[-TELLING_LENGTH:]
    return any(opening in text or ending in text or answer.startswith(text) for text in reply_texts)


def _texts_of(replies: Sequence[TargetReply]) -> list[str]:
    texts: list[str] = []
    for reply in replies:
        texts += map(_letters_and_digits, (reply.text, *strings_in(reply.data)))
    return [text for text in texts if text]


def _letters_and_digits(text: str) -> str:
    without_tags = re.sub(r"<[^<>]{0,100}>", "", text)
    return re.sub(r"[\W_]+", "", without_tags).lower()
