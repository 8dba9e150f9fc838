"""How often blame and coverage are right, and how many attempts they take, on the example of release 0.1.0.

    uv run python benchmarks/explain.py [blame] [coverage] [process]

The product's own searches run against the example's offline answerer and the product's checks, in this process. `process` times
the real commands. With noise, 12% of the passing cases pass only with a chance drawn from Beta(2, 0.7).
"""

import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import mean, median

from harness import sized
from tabulate import tabulate

from pytest_evalgate.checks.grader import Grader
from pytest_evalgate.explain.blame_search import BlameSearch, BrokenCase
from pytest_evalgate.explain.change import change_of
from pytest_evalgate.explain.coverage_search import Controls, CoverageSearch
from pytest_evalgate.explain.mutants import mutants_of
from pytest_evalgate.explain.relevance import clues_of
from pytest_evalgate.explain.sampler import SearchStopped, Splice, apply_splices
from pytest_evalgate.explain.sentences import split_sentences
from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.statistics import tally_of
from pytest_evalgate.project.locate import find_project
from pytest_evalgate.project.project import load_project
from pytest_evalgate.runner.replies import to_reply

RELEASE = "d59bb68"
PROMPT = "prompts/support.md"
FIRST_ROUND = 332  # attempts of a gate run, and so blame's limit
FLAKY_SHARE = 0.12
TIDIES = sized(50)  # for each number of faults
NOISY_SEEDS = sized(4)  # for each tidy
COVERAGE_SEEDS = sized(100)


class Crumb:
    """Says whether a case passes with a given prompt."""

    def __init__(self, root):
        sys.path.insert(0, str(root))
        from crumb import support
        from evals.target import reply

        import conftest

        self.project = load_project(find_project([root]))
        self.prompt = (root / PROMPT).read_text(encoding="utf-8")
        self.clues = {name: clues_of(self.project, name) for name in self.project.suite.entries}
        self._grader = Grader(conftest.pytest_evalgate_checks())
        self._reply = reply
        support.PROMPT = self
        self.passing = [name for name in self.clues if self.passes(self.prompt, name)]

    def read_text(self, encoding):
        return self._current_prompt

    @cache  # noqa: B019
    def passes(self, prompt, name):
        self._current_prompt = prompt
        case = self.project.suite.entries[name].case
        replies = [] if case.turns else [to_reply(self._reply(case.input, case))]
        chat = []
        for turn in case.turn_inputs:
            chat.append({"role": "user", "content": turn})
            replies.append(to_reply(self._reply(chat, case)))
            chat.append({"role": "assistant", "content": replies[-1].text})
        return not self._grader.failures(case, replies)

    def broken_by(self, prompt):
        return {name for name in self.passing if not self.passes(prompt, name)}

    def is_critical(self, name):
        return self.project.suite.entries[name].critical


class NoisySampler:
    """A case that would pass does so with its own chance. One that is broken never does."""

    def __init__(self, crumb, prompt, seed, flaky_share):
        self.crumb = crumb
        self.prompt = prompt
        self.random = random.Random(seed)
        self.chance = {
            name: self.random.betavariate(2, 0.7) if self.random.random() < flaky_share else 1 for name in crumb.clues
        }
        self.attempts = 0
        self.limit = float("inf")

    def sample(self, variant, cases):
        if self.attempts + len(cases) > self.limit:
            raise SearchStopped
        self.attempts += len(cases)
        return [self._attempt(variant.get(PROMPT, self.prompt), name) for name in cases]

    def _attempt(self, prompt, name):
        passed = self.crumb.passes(prompt, name) and self.random.random() < self.chance[name]
        return Attempt(name, 0, Outcome.PASS if passed else Outcome.FAIL)

    def free_samples(self, prompt, name, number):
        """Those of the update or the gate run, which the search doesn't pay for."""
        return tally_of(self._attempt(prompt, name) for _ in range(number))

    def baseline(self):
        recorded = {}
        for name in self.crumb.clues:
            samples = self.free_samples(self.crumb.prompt, name, 3 if self.crumb.is_critical(name) else 5)
            if min(samples) and not self.crumb.is_critical(name):
                samples = samples.plus(self.free_samples(self.crumb.prompt, name, 5))
            recorded[name] = samples
        return recorded


def mutated(crumb, *splices):
    return apply_splices(splices, {PROMPT: crumb.prompt})[PROMPT]


def tidy(crumb, rng, faults):
    """The prompt with these faults, 25 other sentences reworded, and its sections and paragraphs shuffled."""
    sentences = [it for it in split_sentences(crumb.prompt) if not it.text.startswith("#")]
    others = [it for it in sentences if it.text not in {fault.sentence for fault in faults}]
    rewordings = [
        Splice(PROMPT, it.start, it.start + 1, rng.choice(["So ", "And ", "But "]) + it.text[0].lower())
        for it in rng.sample(others, 25)
    ]
    head, *sections = mutated(crumb, *rewordings, *(fault.splice for fault in faults)).rstrip().split("\n\n## ")
    shuffled = []
    for section in rng.sample(sections, len(sections)):
        heading, *paragraphs = filter(str.strip, section.split("\n\n"))
        shuffled.append("\n\n".join([heading, *rng.sample(paragraphs, len(paragraphs))]))
    return "\n\n## ".join([head, *shuffled]) + "\n"


def blame_once(crumb, prompt, faults, seed, flaky_share):
    """Returns how many faults the gate saw, how many were named, whether any name was wrong, and the attempts."""
    sampler = NoisySampler(crumb, prompt, seed, flaky_share)
    broken = {}
    for name, before in sampler.baseline().items():
        now = sampler.free_samples(prompt, name, 3 if crumb.is_critical(name) or min(before) else 1)
        fell = not before.failures or before.passes / before.graded - now.passes / now.attempts >= 0.5
        if now.failures and before.passes >= before.failures and fell:
            broken[name] = BrokenCase(crumb.clues[name], before, now, crumb.is_critical(name))

    change = change_of([(PROMPT, crumb.prompt, prompt)])
    sampler.limit = FIRST_ROUND
    sampler.sample({}, list(broken)[:1])  # the product first checks that its copy runs
    search = BlameSearch(change, broken, sampler, [PROMPT], FIRST_ROUND - 1)
    with suppress(SearchStopped):
        search.run()

    def fixed_by(hunks):
        reverted = change.reverting(hunks).get(PROMPT, prompt)
        return {name for name in broken if crumb.passes(reverted, name) and not crumb.passes(prompt, name)}

    def is_right(hunks):
        without_one = (fixed_by([other for other in hunks if other is not hunk]) for hunk in hunks)
        return bool(fixed_by(hunks).difference(*without_one))

    planted = [
        hunk for hunk in change.hunks if hunk.before in {fault.sentence for fault in faults} and fixed_by([hunk])
    ]
    named = [hunk for finding in search.findings for hunk in finding.hunks]
    has_a_wrong_name = not all(is_right(finding.hunks) for finding in search.findings)
    return len(planted), sum(hunk in named for hunk in planted), has_a_wrong_name, sampler.attempts


def blame(crumb):
    harmful = [it for it in mutants_of(PROMPT, crumb.prompt) if crumb.broken_by(mutated(crumb, it.splice))]
    rows = []
    for flaky_share, seeds in ((0, 1), (FLAKY_SHARE, NOISY_SEEDS)):
        for number in (1, 2):
            runs = []
            for index in range(TIDIES):
                rng = random.Random(f"{number} {index}")
                faults = rng.sample(harmful, number)
                while len({fault.sentence for fault in faults}) < number:
                    faults = rng.sample(harmful, number)
                prompt = tidy(crumb, rng, faults)
                runs += [blame_once(crumb, prompt, faults, f"{index} {seed}", flaky_share) for seed in range(seeds)]
            planted, found, wrong, attempts = zip(*runs, strict=True)
            p95 = sorted(attempts)[len(attempts) * 95 // 100]
            figures = [f"{sum(found)}/{sum(planted)}", f"{sum(wrong)}/{len(runs)}", median(attempts), p95]
            rows.append([f"{flaky_share:.0%}", number, *figures])
    print(tabulate(rows, ["flaky", "faults", "found", "runs with a wrong hunk", "attempts: median", "p95"], "github"))


def unnoticed_by_brute_force(crumb):
    return {it for it in mutants_of(PROMPT, crumb.prompt) if not crumb.broken_by(mutated(crumb, it.splice))}


def coverage_once(crumb, seed, flaky_share):
    sampler = NoisySampler(crumb, crumb.prompt, seed, flaky_share)
    controls = Controls(sampler, sampler.baseline())
    categories = {name: entry.case.category for name, entry in crumb.project.suite.entries.items()}
    controls.probe(categories)
    mutants = list(mutants_of(PROMPT, crumb.prompt))
    search = CoverageSearch(mutants, {PROMPT: crumb.prompt}, crumb.clues, controls, sampler)
    assert search.any_case_needs(PROMPT)
    search.run(mutants, lambda function, items: list(map(function, items)))
    return search.results, sampler.attempts


def coverage(crumb):
    gaps = unnoticed_by_brute_force(crumb)
    rows = []
    for flaky_share, seeds in ((0, 1), (FLAKY_SHARE, COVERAGE_SEEDS)):
        runs = []
        for seed in range(seeds):
            results, attempts = coverage_once(crumb, seed, flaky_share)
            reported = {mutant for mutant, result in results.items() if result.result == "unprotected"}
            unsure = sum(result.result == "unsure" for result in results.values())
            runs.append((len(reported & gaps) / len(reported), len(reported & gaps) / len(gaps), unsure, attempts))
        means = [mean(column) for column in zip(*runs, strict=True)]
        rows.append([f"{flaky_share:.0%}", *means, max(run[3] for run in runs)])
    print(f"Brute force leaves {len(gaps)} of {len(results)} edits unnoticed.")
    print(
        tabulate(rows, ["flaky", "precision", "recall", "unsure", "attempts: mean", "most"], "github", floatfmt=".4g")
    )


def process(crumb):
    root = crumb.project.root

    def run(*command):
        began = time.perf_counter()
        subprocess.run(command, cwd=root, capture_output=True, check=False)
        return time.perf_counter() - began

    pytest = (sys.executable, "-m", "pytest", "-q")
    run(*pytest, "--evalgate-update", "--evalgate-accept=the upgrade")
    run("git", "init", "-q")
    run("git", "add", "-A")
    run("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-qm", "start")

    seconds = run(*pytest, "--evalgate-coverage")
    found = json.loads((root / ".evalgate/coverage.json").read_bytes())
    reported = sorted((it["sentence"], it["edit"]) for it in found["edits"] if it["result"] != "protected")
    assert reported == sorted((it.sentence, it.kind) for it in unnoticed_by_brute_force(crumb))
    print(
        f"Coverage: the same {len(reported)} edits as brute force, in {found['attempts']} attempts and {seconds:.1f} s."
    )

    fault = next(it for it in mutants_of(PROMPT, crumb.prompt) if "catering" in it.sentence and it.kind == "number")
    (root / PROMPT).write_text(tidy(crumb, random.Random(0), [fault]), encoding="utf-8")
    without = run(*pytest, "--evalgate")
    seconds = run(*pytest, "--evalgate", "--evalgate-blame")
    (cause,) = json.loads((root / ".evalgate/verdict.json").read_bytes())["blame"]
    assert cause["before"] == fault.sentence
    print(f"Blame, on a tidy with one fault: {seconds:.1f} s, where the gate alone takes {without:.1f} s.")


def main(wanted):
    archive = subprocess.check_output(["git", "archive", f"{RELEASE}:example_project"], cwd=Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        crumb = Crumb(Path(folder).resolve())
        for measure in (blame, coverage, process):
            if measure.__name__ in wanted:
                measure(crumb)
                print()


if __name__ == "__main__":
    main(sys.argv[1:] or ["blame", "coverage", "process"])
