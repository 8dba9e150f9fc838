"""Whether the reply itself was cut at a token limit. A router that asks for one token is cut too, and that is fine."""

import re
from collections.abc import Sequence

from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.stop_reasons import is_token_limit
from pytest_evalgate.suite.json_values import strings_in
from pytest_evalgate.suite.reply import TargetReply

TELLING_LENGTH = 20  # letters and digits; fewer could be in a reply by chance


def was_cut_off(reply: TargetReply, answers: Sequence[ModelResponse]) -> bool:
    if is_token_limit(reply.stop_reason):
        return True
    if not any(is_token_limit(answer.stop_reason) for answer in answers):
        return False
    texts = [_letters_and_digits(text) for text in (reply.text, *strings_in(reply.data))]
    for answer in reversed(answers):  # a later call may have gone on where an earlier one was cut
        if _is_in_the_reply(answer, texts):
            return is_token_limit(answer.stop_reason)
    # The model may have spent all its tokens on reasoning, which leaves the app to make something up.
    last = answers[-1]
    return is_token_limit(last.stop_reason) and not last.text.strip()


def _is_in_the_reply(answer: ModelResponse, reply_texts: Sequence[str]) -> bool:
    ending = _letters_and_digits(answer.text)[-TELLING_LENGTH:]
    if not ending:
        return False
    if len(ending) < TELLING_LENGTH:
        return any(text.endswith(ending) for text in reply_texts)
    return any(ending in text for text in reply_texts)


def _letters_and_digits(text: str) -> str:
    """The app may have trimmed the answer, or changed its markup."""
    without_tags = re.sub(r"<[^<>]{0,100}>", "", text)
    return re.sub(r"[\W_]+", "", without_tags).lower()
