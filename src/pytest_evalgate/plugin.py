"""The pytest entry point: options, and the choice to run evals. The rest is imported only if they run."""

import pytest

from pytest_evalgate import hookspecs

_SWITCHES = {
    "--evalgate": "run ordinary tests, then every case, and judge the result against the baseline",
    "--evalgate-update": "write the baseline",
    "--evalgate-fresh": "sample live; neither use nor change stored replies and verdicts",
    "--evalgate-plan": "print cases, attempts, estimated tokens and cost; call nothing",
}
_VALUES = {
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


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalgate", "eval cases as gated tests")
    for name, text in _SWITCHES.items():
        group.addoption(name, action="store_true", default=None, help=text)
    for name, (metavar, text) in _VALUES.items():
        group.addoption(name, metavar=metavar, help=text)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A broken conftest.py or a misspelt option ends pytest early. No old verdict may outlive that."""
    given = early_config.known_args_namespace
    if given.evalgate or given.evalgate_update:
        from pytest_evalgate.session.opt_in import forget_early

        forget_early(early_config)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help:
        return
    given = [name for name in (*_SWITCHES, *_VALUES) if config.getoption(name) is not None]
    if given or config.option.markexpr or config.args_source is pytest.Config.ArgsSource.ARGS:
        from pytest_evalgate.session.opt_in import consider

        consider(config, given)
