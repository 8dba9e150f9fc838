import pytest
from hypothesis import settings
from support.project import Project
from support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    """A user's project in a temporary folder, with a bot that says "ok" unless told otherwise."""
    return Project(tmp_path / "app")


@pytest.fixture
def provider():
    with Provider() as server:
        yield server
