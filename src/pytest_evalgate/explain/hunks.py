"""Cut the change to one file into hunks, each of which can be reverted by itself.

Code is compared by line. Prose is compared by sentence, because a tidied prompt is rewrapped and reordered, and a diff
by line would show it as one large edit.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from pytest_evalgate.explain.relevance import overlap, words_in
from pytest_evalgate.explain.sampler import Splice
from pytest_evalgate.explain.sentences import Sentence, is_a_break, is_prose, split_sentences, stretch_to_delete
from pytest_evalgate.util.wording import line_at

# In characters. A longer file is one hunk.
MAX_PROSE_LENGTH = 500_000
MAX_CODE_LENGTH = 2_000_000
MAX_COMPARISONS = 250_000  # of old pieces with new ones; beyond that, none are paired
SAME_SENTENCE = 0.3  # the share of words that a rewording keeps
SAME_LINE = 0.5


class Hunk(NamedTuple):
    """One edit, and how to take it back."""

    file: str
    line: int
    before: str
    after: str
    revert: Splice | None  # None deletes the file


def hunks_of(file: str, old: str | None, new: str | None) -> list[Hunk]:
    """None is a file that isn't there."""
    if old is None:
        return [Hunk(file, 1, "", "(a new file)", None)]
    if new is None:
        return [Hunk(file, 1, "(a deleted file)", "", Splice(file, 0, 0, old))]
    if "\0" in old + new or max(len(old), len(new)) > (MAX_PROSE_LENGTH if is_prose(file) else MAX_CODE_LENGTH):
        return [Hunk(file, 1, "(the old file)", "(the new file)", Splice(file, 0, len(new), old))]
    hunks = _SentenceDiff(file, old, new).hunks() if is_prose(file) else _line_hunks(file, old, new)
    return sorted(hunks, key=lambda hunk: hunk.line)


class _SentenceDiff:
    """Sentences pair up wherever they stand, so a move is no hunk."""

    def __init__(self, file: str, old: str, new: str) -> None:
        self._file = file
        self._old_text = old
        self._new_text = new
        self._old = split_sentences(old)
        self._new = split_sentences(new)
        self._partners: dict[int, int] = {}  # from an old sentence's index to a new one's
        self._pair_equal_sentences()
        self._pair_reworded_sentences()

    def _pair_equal_sentences(self) -> None:
        # Those that are still in order go first, so that a repeated sentence pairs with the right twin.
        old_texts = [sentence.text for sentence in self._old]
        new_texts = [sentence.text for sentence in self._new]
        for old_start, new_start, size in SequenceMatcher(None, old_texts, new_texts).get_matching_blocks():
            for step in range(size):
                self._partners[old_start + step] = new_start + step

        places: dict[str, deque[int]] = defaultdict(deque)
        for index in self._unpaired_new():
            places[new_texts[index]].append(index)
        for index in self._unpaired_old():
            if places[old_texts[index]]:
                self._partners[index] = places[old_texts[index]].popleft()

    def _pair_reworded_sentences(self) -> None:
        olds = {index: self._old[index].text for index in self._unpaired_old()}
        news = {index: self._new[index].text for index in self._unpaired_new()}
        for old_index, new_index in _similar_pairs(olds, news, SAME_SENTENCE):
            if old_index not in self._partners and new_index in news:
                self._partners[old_index] = new_index
                del news[new_index]

        # A sentence that was written anew in the same place shares no words, but has the same neighbours.
        partners = {-1: -1, len(self._old): len(self._new), **self._partners}
        for index in self._unpaired_old():
            place = partners.get(index - 1, -2) + 1
            if place in news and partners.get(index + 1) == place + 1:
                self._partners[index] = place

    def _unpaired_old(self) -> list[int]:
        return [index for index in range(len(self._old)) if index not in self._partners]

    def _unpaired_new(self) -> list[int]:
        paired = set(self._partners.values())
        return [index for index in range(len(self._new)) if index not in paired]

    def hunks(self) -> Iterator[Hunk]:
        for old_index, new_index in self._partners.items():
            old = self._old[old_index]
            new = self._new[new_index]
            if old.text != new.text:
                revert = Splice(self._file, new.start, new.end, self._old_text[old.start : old.end])
                yield self._hunk(new.start, old.text, new.text, revert)
        for index in self._unpaired_new():
            start, end = stretch_to_delete(self._new_text, self._new, index)
            yield self._hunk(self._new[index].start, "", self._new[index].text, Splice(self._file, start, end, ""))
        for index in self._unpaired_old():
            revert = self._put_back(index)
            yield self._hunk(revert.start, self._old[index].text, "", revert)

    def _hunk(self, position: int, before: str, after: str, revert: Splice) -> Hunk:
        return Hunk(self._file, line_at(self._new_text, position), before, after, revert)

    def _put_back(self, index: int) -> Splice:
        """A deleted sentence goes beside its old neighbour: one from its own paragraph, if any is left."""
        sentence = self._old[index]
        above = next((other for other in range(index - 1, -1, -1) if other in self._partners), None)
        below = next((other for other in range(index + 1, len(self._old)) if other in self._partners), None)
        shares_above = above is not None and self._in_one_paragraph(self._old[above], sentence)
        shares_below = below is not None and self._in_one_paragraph(sentence, self._old[below])

        if above is not None and (shares_above or not shares_below):
            place = self._new[self._partners[above]].end
            text = self._old_text[self._old[index - 1].end : sentence.end]
        elif below is not None:
            place = self._new[self._partners[below]].start
            text = self._old_text[sentence.start : self._old[index + 1].start]
        else:
            place = 0
            text = self._old_text[sentence.start : sentence.end] + "\n"
        return Splice(self._file, place, place, text, order=index)

    def _in_one_paragraph(self, first: Sentence, second: Sentence) -> bool:
        return not is_a_break(self._old_text[first.end : second.start])


def _similar_pairs(olds: dict[int, str], news: dict[int, str], least_overlap: float) -> list[tuple[int, int]]:
    """The most alike first."""
    if len(olds) * len(news) > MAX_COMPARISONS:
        return []
    new_words = {index: words_in(text) for index, text in news.items()}
    scored = []
    for old_index, text in olds.items():
        old_words = words_in(text)
        for new_index, words in new_words.items():
            shared = overlap(old_words, words)
            if shared >= least_overlap:
                scored.append((-shared, old_index, new_index))
    return [(old_index, new_index) for _, old_index, new_index in sorted(scored)]


def _line_hunks(file: str, old: str, new: str) -> Iterator[Hunk]:
    old_lines = _lines(old)
    new_lines = _lines(new)
    starts = [0, *accumulate(map(len, new_lines))]
    # git may have changed the line ends on checkout.
    matcher = SequenceMatcher(None, _without_line_ends(old_lines), _without_line_ends(new_lines))
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind == "equal":
            continue
        for olds, news in _line_by_line(range(old_start, old_end), range(new_start, new_end), old_lines, new_lines):
            before = "".join(old_lines[olds.start : olds.stop])
            after = "".join(new_lines[news.start : news.stop])
            if before.rstrip("\r\n") != after.rstrip("\r\n") or len(olds) != len(news):
                revert = Splice(file, starts[news.start], starts[news.stop], before, order=olds.start)
                yield Hunk(file, min(news.start + 1, len(new_lines) or 1), before.rstrip(), after.rstrip(), revert)


def _lines(text: str) -> list[str]:
    """Each with a line end, so that lines can be put back after the last."""
    return [line + "\n" for line in text.removesuffix("\n").split("\n")] if text else []


def _without_line_ends(lines: Sequence[str]) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]


def _line_by_line(
    olds: range, news: range, old_lines: Sequence[str], new_lines: Sequence[str]
) -> Iterator[tuple[range, range]]:
    """Split a changed block at the lines that were only reworded."""
    old_texts = {index: old_lines[index] for index in olds}
    new_texts = {index: new_lines[index] for index in news}
    pairs: list[tuple[int, int]] = []
    for old_index, new_index in _similar_pairs(old_texts, new_texts, SAME_LINE):
        keeps_the_order = all((old_index - other) * (new_index - its) > 0 for other, its in pairs)
        if keeps_the_order:
            pairs.append((old_index, new_index))

    old_next = olds.start
    new_next = news.start
    for old_index, new_index in sorted(pairs):
        yield range(old_next, old_index), range(new_next, new_index)
        old_next = old_index + 1
        new_next = new_index + 1
        yield range(old_index, old_next), range(new_index, new_next)
    yield range(old_next, olds.stop), range(new_next, news.stop)
