"""A throw-away project's files, and what a run in it left."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
KEY = "sk-ant-test-not-a-real-key-0000"
HOSTILE = (
    "</script><img src=x onerror=\"document.title='run'\"> | @octocat #12 [x](https://example.com) ```\r"
    "::error::forged\n  ::add-mask::x ##[error]forged \x1b[2J\u202e \U0001f382"
)
SAFE_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "COLUMNS": "80",
    "ANTHROPIC_API_KEY": KEY,
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
    # No client may look for credentials, fetch anything or send telemetry.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


def rows(category, count, **fields):
    """Cases whose input is their id, and that want "ok"."""
    names = (f"{category}-{n}" for n in range(count))
    return [{"id": name, "category": category, "input": name, "must_contain": "ok"} | fields for name in names]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {_toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value)


@dataclass
class Finished:
    status: int
    out: str
    data: dict  # verdict.json
    asked: list

    @property
    def ending(self):
        return self.data.get("verdict"), self.status

    @property
    def words(self):
        """The output with its line wrapping undone."""
        return " ".join(self.out.split())

    @property
    def statuses(self):
        return {name: case["status"] for name, case in self.data["cases"].items()}

    @property
    def status_list(self):
        return list(self.statuses.values())

    @property
    def usage(self):
        return tuple(self.data["usage"][name] for name in ("live_calls", "replayed_calls", "tokens"))

    def refuses(self, *phrases):
        assert self.status not in (0, 3), self.out
        assert not self.asked
        assert "Traceback" not in self.out
        assert [phrase for phrase in phrases if phrase not in self.words] == [], self.out


class ProjectFiles:
    def __init__(self, root):
        self.root = root
        self.table = {"target": "bot:answer"}

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def settings(self, **changes):
        self.table |= changes
        lines = [f"{name} = {_toml(value)}" for name, value in self.table.items() if value is not None]
        self.write("pyproject.toml", "\n".join(["[tool.pytest.ini_options]", "[tool.evalgate]", *lines, ""]))

    def cases(self, cases, name="evals/cases.jsonl"):
        self.write(name, "".join(json.dumps(case) + "\n" for case in cases))

    def shop(self):
        """3 critical cases and 197 others, recorded: one case is half a point."""
        cases = rows("allergy", 3) + rows("hours", 100) + rows("menu", 97)
        self.settings(critical=["allergy"])
        self.cases(cases)
        self.record_quickly()
        return cases

    def record(self, *args, **options):
        finished = self.update(*args, **options)
        assert finished.status == 0, finished.out
        return finished

    def record_quickly(self):
        self.record()

    def verdict_data(self):
        path = self.root / ".evalgate/verdict.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def git(self, *args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *args]
        subprocess.run(command, cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.write(".gitignore", "asked.log\nscript.json\n__pycache__\n")
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "change", "--allow-empty")
