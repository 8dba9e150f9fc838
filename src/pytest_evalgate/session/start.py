"""Load the project and register the plugins for this process's role."""

import datetime

import pytest

from pytest_evalgate.project import Project
from pytest_evalgate.runner.targets import make_importable
from pytest_evalgate.session.collection import Collection
from pytest_evalgate.session.opt_in import arguments_for, forget_last_run, looks_only
from pytest_evalgate.session.options import read_options, read_settings
from pytest_evalgate.suite.loader import load_suite


def start(config: pytest.Config, project: Project, names_evals: bool, required: bool) -> None:
    is_worker = hasattr(config, "workerinput")
    if not is_worker:  # first of all, so that no refusal below leaves an old verdict behind
        forget_last_run(project, config.option)
    options, settings = read_options(config, names_evals), read_settings(config, project)
    today = datetime.datetime.now(datetime.UTC).date()
    suite = load_suite(project.root, settings, today)
    make_importable(project.root)
    collection = Collection(config, project.root, settings, options, suite, today)
    config.pluginmanager.register(collection, "evalgate-collection")
    if not names_evals and (required or config.args_source is not pytest.Config.ArgsSource.ARGS):
        config.args += arguments_for(config, suite.files, config.args)

    if is_worker:
        from pytest_evalgate.session.worker import Worker

        config.pluginmanager.register(Worker(collection), "evalgate-worker")
    elif not looks_only(config.option):
        from pytest_evalgate.session.controller import Controller

        config.pluginmanager.register(Controller(collection, required), "evalgate-controller")
