"""Load the project and register the plugins for this process's role."""

import datetime

import pytest

from pytest_evalgate.project import Project
from pytest_evalgate.runner.targets import make_importable
from pytest_evalgate.session.collection import Collection
from pytest_evalgate.session.opt_in import argument_for
from pytest_evalgate.session.options import read_options, read_settings
from pytest_evalgate.store.folder import Folder
from pytest_evalgate.suite.loader import load_suite

# With these, pytest runs no test.
_LOOKS_ONLY = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
    "markers",
    "cacheshow",
)


def start(config: pytest.Config, project: Project, names_evals: bool, required: bool) -> None:
    is_worker, folder = hasattr(config, "workerinput"), Folder(project.root)
    looks_only = any(config.getoption(name, None) for name in _LOOKS_ONLY)
    # First of all, so that no refusal below leaves an old verdict behind.
    if looks_only or config.option.evalgate_plan:
        folder.verdict.unlink(missing_ok=True)
    elif not is_worker:
        folder.forget_last_run()

    options, settings = read_options(config, names_evals), read_settings(config, project)
    today = datetime.datetime.now(datetime.UTC).date()
    suite = load_suite(project.root, settings, today)
    make_importable(project.root)
    collection = Collection(config, project.root, settings, options, suite, today)
    config.pluginmanager.register(collection, "evalgate-collection")
    if not names_evals and (required or config.args_source is not pytest.Config.ArgsSource.ARGS):
        config.args += dict.fromkeys(argument_for(config, path) for path in suite.files)

    if is_worker:
        from pytest_evalgate.session.worker import Worker

        config.pluginmanager.register(Worker(collection), "evalgate-worker")
    elif not looks_only:
        from pytest_evalgate.session.controller import Controller

        config.pluginmanager.register(Controller(collection, required), "evalgate-controller")
