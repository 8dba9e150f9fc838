"""Load the project, and register the plugin for this process's role.

The role is picked once, here, so no other plugin has to ask which process it is in.
"""

from contextlib import AbstractContextManager, ExitStack, nullcontext

import pytest

from pytest_evalgate.project.locate import ProjectLocation
from pytest_evalgate.project.project import load_project
from pytest_evalgate.pytest_plugin.arguments import arguments_to_collect, has_path_arguments, only_lists
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.options import read_options, setting_overrides
lazy from pytest_evalgate.pytest_plugin.controller import Controller
lazy from pytest_evalgate.pytest_plugin.coverage_session import CoverageSession
lazy from pytest_evalgate.pytest_plugin.variant_server import VariantServer
lazy from pytest_evalgate.pytest_plugin.variant_start import SERVER_START
lazy from pytest_evalgate.pytest_plugin.xdist import XdistWorker


def start(
    config: pytest.Config, location: ProjectLocation, by_path: bool, cases_required: bool, until_pytest_ends: ExitStack
) -> None:
    """`by_path`: the arguments name case files. `cases_required`: selecting no case is an error."""
    is_xdist_worker = hasattr(config, "workerinput")
    options = read_options(config, by_path)
    with _own_reading(config):
        project = load_project(location, setting_overrides(config, location))
    until_pytest_ends.enter_context(project.importable())  # also for conftest files and tests

    collector = CaseCollector(config, project, options)
    config.pluginmanager.register(collector, "evalgate-collector")
    if config.option.evalgate_serve_variants:
        config.args = arguments_to_collect(config, project.suite.all_files)  # a test module might import the app
        config.pluginmanager.register(VariantServer(config, collector), "evalgate-variant-server")
        return

    if not by_path and (cases_required or not has_path_arguments(config)):
        config.args += arguments_to_collect(config, project.suite.all_files, config.args)
    if is_xdist_worker:
        config.pluginmanager.register(XdistWorker(config, collector), "evalgate-worker")
    elif only_lists(config.option):
        return
    elif options.coverage:
        config.pluginmanager.register(CoverageSession(config, collector, options), "evalgate-coverage")
    else:
        controller = Controller(config, collector, options, cases_required)
        config.pluginmanager.register(controller, "evalgate-controller")


def _own_reading(config: pytest.Config) -> AbstractContextManager[None]:
    """The loader peeks into the files beside the cases, which coverage must not take for the app's."""
    if not config.option.evalgate_serve_variants:
        return nullcontext()
    return config.stash[SERVER_START].opened.not_noting()
