"""The names of a case's fields, for code that must not wait for pydantic to be imported."""

PHRASE_CHECKS = ("must_contain", "must_contain_any", "must_not_contain")
PATTERN_CHECKS = ("must_match", "must_not_match")
TOOL_CHECKS = ("must_call", "must_not_call", "must_call_in_order")
CHECKS = (*PHRASE_CHECKS, *PATTERN_CHECKS, *TOOL_CHECKS, "equals", "max_words", "fields", "json_schema", "checks")
CASE_FIELDS = (
    *("id", "category", "input", "turns"),
    *CHECKS,
    *("rubric", "reference", "critical", "quarantine", "tags", "note", "metadata"),
)
NESTED_FIELDS = ("input", "metadata", "quarantine", "fields", "checks")  # `input.question` names a key of one
