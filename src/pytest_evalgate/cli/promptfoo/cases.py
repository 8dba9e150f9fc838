"""Turn promptfoo's tests into cases.

A test's variables become the input, and its assertions become checks. A part that has no equal here is left behind and
listed, never approximated.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from pydantic import ValidationError

from pytest_evalgate.cli.promptfoo.assertions import NotCarriedOver, with_assertion
from pytest_evalgate.cli.promptfoo.files import PromptfooFiles, Test
from pytest_evalgate.matching.json_values import strings_in
from pytest_evalgate.project.case import CHECKS, Checks
from pytest_evalgate.project.names import RESERVED_MARKERS, marker_name
from pytest_evalgate.project.readers.rows import BadFile
from pytest_evalgate.project.settings import Settings
from pytest_evalgate.project.validation import explain
from pytest_evalgate.util.masking import quote

MAX_COMBINATIONS = 1_000  # of one test's variables

# Where a template or a script names variables.
_TEMPLATE_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_VARIABLE_IN_A_SCRIPT = re.compile(r"vars\W{1,4}(?:get\W{2})?(\w+)")
_NAMES_IN_BRACES = re.compile(r"\{([\w\s,]+)\}")  # as a script formats a prompt, or takes its variables apart
_TEST_KEYS = {"vars", "assert", "description", "metadata", "options", "threshold", "provider", "providerOutput"}
# They change what is graded, or how.
_SETTINGS_WITH_NO_MATCH = (
    "transform",
    "transformVars",
    "postprocess",
    "prefix",
    "suffix",
    "storeOutputAs",
    "rubricPrompt",
)
_KEYS_WITH_NO_MATCH = (
    "threshold",
    "assertScoringFunction",
    "provider",
    "providers",
    "providerOutput",
    "prefix",
    "suffix",
)


class Converter:
    """Fills `cases` and `left_behind`."""

    def __init__(self, files: PromptfooFiles, id_prefix: str, settings: Settings) -> None:
        self.cases: dict[str, dict[str, Any]] = {}  # by id
        self.left_behind = list(files.left_behind)
        self._files = files
        self._id_prefix = id_prefix
        self._measures = [*CHECKS, *(["rubric"] if settings.counting_judge else [])]  # a case needs one of them
        self._needs_a_check = not (settings.every_case and settings.every_case.has_a_check)
        self._only_for_assertions: set[str] = set()
        self._conversations: dict[str, list[tuple[Test, dict[str, Any]]]] = defaultdict(list)

        prompts = files.prompts_text()
        in_prompts = _variables_named_in(prompts) | set(re.findall(r"\w+", " ".join(_NAMES_IN_BRACES.findall(prompts))))
        self._is_all_one_conversation = "_conversation" in in_prompts
        for fields in (files.default_test, *(test.fields for test in files.tests)):
            texts = list(strings_in(list(self._assertions(fields.get("assert")))))
            scripts = files.with_named_files(text for text in texts if text.startswith("file://"))
            for text in (*texts, scripts):
                self._only_for_assertions |= _variables_named_in(text) - in_prompts

        self._note_settings(Test("defaultTest", files.default_test))
        for test in files.tests:
            try:
                self._convert(test)
            except NotCarriedOver as error:
                self._leave(test.where, "the whole case", str(error))
                self._conversations[self._conversation_of(test)].append((test, {}))
        self._conversations.pop("", None)
        for turns in self._conversations.values():
            self._join(turns)

    def _leave(self, where: str, what: str, why: str) -> None:
        self.left_behind.append(f"{where}: {what}: {why}")

    def _convert(self, test: Test) -> None:
        if test.fields.keys().isdisjoint(_TEST_KEYS):  # a row of variables
            test = Test(test.where, {"vars": test.fields})
        default = Test("defaultTest", self._files.default_test)
        sources = [test] if _options(test).get("disableDefaultAsserts") else [default, test]
        self._note_settings(test)

        variables = self._variables(default) | self._variables(test)
        if not variables:
            raise NotCarriedOver("it has no variable to be the input")
        for combination in _combinations(variables, _options(default) | _options(test)):
            checks = self._checks(sources, combination)
            given = self._input_from(test, combination)
            conversation = self._conversation_of(test)
            if conversation:
                self._conversations[conversation].append((test, {"input": given, **checks}))
                continue
            if self._needs_a_check and checks.keys().isdisjoint(self._measures):
                only = "only a rubric, which is advice without max_judged_drop" if "rubric" in checks else "no check"
                raise NotCarriedOver(f"it has {only}. Add a check to `every_case`, and import again")
            self._add_case(test, {"input": given, **checks})
        for name, value in variables.items():
            if isinstance(value, str) and re.search(r"\{\{.*\}\}|\{%", value):
                self._leave(test.where, f"the template in `{name}`", "the target gets it as it is written")

    def _input_from(self, test: Test, variables: Mapping[str, Any]) -> Any:
        """A variable that only assertions use holds the expected answer, which the app must not be given."""
        in_other_variables = _variables_named_in(" ".join(strings_in(dict(variables))))
        kept_out = [name for name in variables if name in self._only_for_assertions - in_other_variables]
        if len(kept_out) == len(variables):  # then the prompt, which isn't here, must use them too
            kept_out = []
        for name in kept_out:
            self._leave("vars", f"`{name}` as part of the input", "only assertions were seen to use it")
        given = {name: value for name, value in variables.items() if name not in kept_out}
        return next(iter(given.values())) if len(given) == 1 else given

    def _conversation_of(self, test: Test) -> str:
        """A name that the turns of one conversation share. Empty for a test that stands alone."""
        name = (_metadata(self._files.default_test) | _metadata(test.fields)).get("conversationId")
        if name is not None:
            return f"conversation {name}"
        return "all" if self._is_all_one_conversation else ""

    def _join(self, turns: list[tuple[Test, dict[str, Any]]]) -> None:
        first, _ = turns[0]
        inputs = [turn.get("input") for _, turn in turns]
        if not all(isinstance(given, str) for given in inputs):
            for test, _ in turns:
                self._leave(test.where, "the whole case", "it is a turn of a conversation whose turns aren't all text")
            return
        if self._needs_a_check and all(turn.keys().isdisjoint(CHECKS) for _, turn in turns):
            self._leave(first.where, "the whole conversation", "it has no check. Add one to `every_case`")
            return

        case: dict[str, Any] = {"turns": [turn for _, turn in turns]}
        for test, turn in turns:
            for name in [name for name in ("rubric", "reference") if name in turn]:
                value = turn.pop(name)
                if turn is case["turns"][-1]:
                    case[name] = value
                else:
                    self._leave(test.where, f"the {name}", "the judge rules only on a conversation's last reply")
        self._add_case(first, case)

    def _note_settings(self, test: Test) -> None:
        names = [f"options.{name}" for name in _SETTINGS_WITH_NO_MATCH if _options(test).get(name)]
        names += [name for name in _KEYS_WITH_NO_MATCH if test.fields.get(name)]
        for name in names:
            self._leave(test.where, name, "there is no such setting. Every check must hold on the target's own reply")

    def _variables(self, test: Test) -> dict[str, Any]:
        written = self._files.resolved(test.fields.get("vars")) or {}
        if isinstance(written, str):
            written = self._file_content(written)
        if not isinstance(written, dict):
            raise NotCarriedOver("its `vars` are not an object")
        return {name: self._value(value) for name, value in written.items()}

    def _value(self, written: Any) -> Any:
        if isinstance(written, list):
            return [self._value(item) for item in written]
        if isinstance(written, str) and written.startswith(("file://", "package:")):
            return self._file_content(written)
        return written

    def _file_content(self, reference: str) -> Any:
        path = self._files.path_in(reference)
        try:
            if path.suffix.lower() in (".txt", ".md"):
                return self._files.read_text(path).strip()
            return self._files.load_document(path)
        except (OSError, BadFile) as error:
            raise NotCarriedOver(f"a variable is in {reference}, which can't be read ({error})") from None

    def _checks(self, sources: list[Test], variables: Mapping[str, Any]) -> dict[str, Any]:
        checks: dict[str, Any] = {}
        for source in sources:
            for assertion in self._assertions(source.fields.get("assert")):
                try:
                    checks = _valid(with_assertion(checks, assertion, variables))
                    for name in ("threshold", "rubricPrompt"):
                        if assertion.get(name):
                            self._leave(source.where, f"the {name} of {assertion['type']}", "the judge says yes or no")
                except NotCarriedOver as error:
                    value = f" {quote(assertion['value'], 60)}" if assertion.get("value") is not None else ""
                    self._leave(source.where, f"{assertion.get('type', 'an assertion')}{value}", str(error))
        return checks

    def _assertions(self, written: Any) -> Iterator[dict[str, Any]]:
        written = self._files.resolved(written) or []
        for item in map(self._files.resolved, written if isinstance(written, list) else [written]):
            if not isinstance(item, dict) or "type" not in item:
                yield {"value": item}
            elif item["type"] == "assert-set" and not item.get("threshold"):  # all of them must hold
                yield from self._assertions([part for part in item.get("assert") or [] if part != written])
            else:
                yield item

    def _add_case(self, test: Test, fields: Mapping[str, Any]) -> None:
        given = fields.get("input")
        description = str(test.fields.get("description") or "")
        case = {"id": self._new_id(description or (given if isinstance(given, str) else ""))}
        metadata = _metadata(self._files.default_test) | _metadata(test.fields)
        marker = marker_name(str(metadata.get("category") or ""))
        if marker and marker not in (*RESERVED_MARKERS, "critical"):
            case["category"] = " ".join(str(metadata.pop("category")).split())[:100]
        optional = {"note": description, "metadata": metadata}
        self.cases[case["id"]] = {**case, **fields, **{name: value for name, value in optional.items() if value}}

    def _new_id(self, text: str) -> str:
        words = re.findall(r"\w+", text[:200].lower())[:5]
        name = "-".join([self._id_prefix, *words])[:80]
        if words and name not in self.cases:
            return name
        numbered = (f"{name}-{number}" for number in itertools.count(len(self.cases) + 1))
        return next(candidate for candidate in numbered if candidate not in self.cases)


def _variables_named_in(text: str) -> set[str]:
    names = set(_VARIABLE_IN_A_SCRIPT.findall(text))
    for tag in _TEMPLATE_TAG.findall(text):
        names.update(re.findall(r"\w+", tag))
    return names


def _options(test: Test) -> dict[str, Any]:
    options = test.fields.get("options")
    return options if isinstance(options, dict) else {}


def _metadata(fields: Mapping[str, Any]) -> dict[str, Any]:
    metadata = fields.get("metadata")
    return dict(metadata) if isinstance(metadata, dict) else {}


def _combinations(variables: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """promptfoo runs a test once for each text in a variable's list."""
    choices = []
    for value in variables.values():
        is_expanded = isinstance(value, list) and value and isinstance(value[0], str)
        choices.append(value if is_expanded and not options.get("disableVarExpansion") else [value])
    if prod(map(len, choices)) > MAX_COMBINATIONS:
        raise NotCarriedOver(f"its variables have more than {MAX_COMBINATIONS:,} combinations")
    for values in itertools.product(*choices):
        yield dict(zip(variables, values, strict=True))


def _valid(checks: dict[str, Any]) -> dict[str, Any]:
    try:
        Checks.model_validate({name: value for name, value in checks.items() if name in CHECKS})
    except ValidationError as error:
        raise NotCarriedOver(explain(error, (), {})[0]) from None
    if "" in (checks.get("rubric"), checks.get("reference")):
        raise NotCarriedOver("it has no value")
    return checks
