"""pydantic-evals at its defaults, or at a given width. It prints and writes no report."""

import asyncio
import json
import sys
from pathlib import Path

import anyio.to_thread
from bot import answer
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains


async def main(width):
    if width:  # or its 40 threads would be the limit
        anyio.to_thread.current_default_thread_limiter().total_tokens = width
    rows = map(json.loads, Path("evals/cases.jsonl").read_bytes().splitlines())
    cases = [Case(name=row["id"], inputs=row["input"], evaluators=[Contains(row["must_contain"][0])]) for row in rows]
    report = await Dataset(name="bench", cases=cases).evaluate(answer, max_concurrency=width or None)
    print(sum(all(result.value for result in case.assertions.values()) for case in report.cases), "passed")


asyncio.run(main(int(sys.argv[1])))
