"""The least that can do the job: a thread pool, a substring test, and no report."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bot import answer

rows = map(json.loads, Path("evals/cases.jsonl").read_bytes().splitlines())
with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    print(sum(pool.map(lambda row: row["must_contain"][0] in answer(row["input"]), rows)), "passed")
