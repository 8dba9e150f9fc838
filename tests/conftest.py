import os

import pytest
from hypothesis import settings
from support.app import App
from support.clock import FakeClock
from support.files import SAFE_ENVIRONMENT
from support.project import Project
from support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

KEPT_VARIABLES = ("PATH", "PYTEST_", "EVALGATE_TEST_", "CHROMIUM", "TMP", "COV", "SYSTEMROOT")


@pytest.fixture(autouse=True)
def safe_environment(monkeypatch, tmp_path):
    """No test sees the machine's credentials, proxies or CI variables."""
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    for name, value in (SAFE_ENVIRONMENT | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def app(tmp_path):
    """A project that `evaluate` runs in this process. Its bot says "ok" unless told otherwise."""
    return App(tmp_path / "app")


@pytest.fixture
def project(tmp_path):
    """The same for real pytest processes, which take far longer. For tests that are about pytest or the process."""
    return Project(tmp_path / "app")


@pytest.fixture
def provider(safe_environment, monkeypatch):
    with Provider() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def clock():
    return FakeClock()
