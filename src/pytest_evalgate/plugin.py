"""The pytest entry point: the options, and the choice to run evals.

pytest imports this in every run of every project that has the plugin installed. So it imports the rest only when an
option, a path or `-m` may ask for evals. `lazy import` can't do that here, as pytest reads every name of a plugin.
"""

import argparse
import warnings

import pytest

from pytest_evalgate import hookspecs
from pytest_evalgate.pytest_plugin.which_tests import MARKER, WHICH_TESTS, WhichTests

_SWITCHES = {
    "--evalgate": "run ordinary tests, then every case, and judge the result against the baseline",
    "--evalgate-update": "write the baseline",
    "--evalgate-blame": "if the run is regressed, find the edit that broke the cases",
    "--evalgate-fresh": "make every call live; neither read nor write the cache and the run history",
    "--evalgate-plan": "print cases, attempts, estimated tokens and cost; call nothing",
}
_OPTIONS_WITH_A_VALUE = {
    "--evalgate-repeat": ("N", "hunt flakes: try the critical or the selected cases N times each"),
    "--evalgate-accept": ("REASON", "with --evalgate-update: record a lower bar on purpose"),
    "--evalgate-base": ("REF", "also hold the baseline and policy to those committed at this git ref"),
    "--evalgate-budget": ("TOKENS", "override token_budget"),
    "--evalgate-concurrency": ("N", "override concurrency"),
    "--evalgate-target": ("SPEC", "override target, with package.module:function or a URL"),
    "--evalgate-baseline": ("PATH", "override baseline"),
    "--evalgate-shard": ("I/N", "run share I (from 1) of N and write its evidence"),
    "--evalgate-merge": ("DIR", "give the verdict on the shards' evidence under DIR; call nothing"),
}
_COVERAGE = "--evalgate-coverage"
_CHARDET_WARNING = r"urllib3 \S+ or chardet \(([7-9]|\d\d)\."


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalgate", "eval cases as gated tests")
    for name, help_text in _SWITCHES.items():
        group.addoption(name, action="store_true", default=None, help=help_text)
    for name, (metavar, help_text) in _OPTIONS_WITH_A_VALUE.items():
        group.addoption(name, metavar=metavar, help=help_text)
    coverage_help = "list the edits to the prompt that no case notices (default: the text files that the app opens)"
    group.addoption(_COVERAGE, action="append", nargs="?", const="", metavar="FILE", help=coverage_help)
    group.addoption("--evalgate-serve-variants", action="store_true", help=argparse.SUPPRESS)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # We install a chardet that requests before 2.33 warns about. That must not fail a project that bans warnings.
    warnings.filterwarnings("ignore", _CHARDET_WARNING)
    early_config.addinivalue_line("filterwarnings", f"ignore:{_CHARDET_WARNING}")

    options = early_config.known_args_namespace
    if options.evalgate_blame or options.evalgate_coverage:
        from pytest_evalgate.pytest_plugin.variant_start import note_the_start

        note_the_start(early_config)
    # A broken conftest.py or a misspelt option ends pytest early. No old verdict may outlive that.
    if options.evalgate or options.evalgate_update:
        from pytest_evalgate.pytest_plugin.activation import delete_last_run_early

        delete_last_run_early(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(category, critical, ...): the fields of an eval case that is a test")
    config.stash[WHICH_TESTS] = WhichTests()
    config.pluginmanager.register(config.stash[WHICH_TESTS], "evalgate-which-tests")
    if config.option.help:
        return
    given = [name for name in (*_SWITCHES, *_OPTIONS_WITH_A_VALUE, _COVERAGE) if config.getoption(name) is not None]
    has_path_arguments = config.args_source is pytest.Config.ArgsSource.ARGS
    if given or config.option.markexpr or has_path_arguments:
        from pytest_evalgate.pytest_plugin.activation import start_if_asked

        start_if_asked(config, given)
