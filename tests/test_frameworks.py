"""Test functions that use other pytest plugins. `.ci/run` installs those in a stage of its own."""

import sqlite3
from contextlib import closing

import pytest
from support.functions import FILE, tallies, use_tests, write_tests

ASYNC_TESTS = """
import asyncio, threading, {module}
{marks}

@{fixture}
async def connection():
    yield asyncio.get_running_loop()

@pytest.mark.parametrize("topic", ["hours", "menu"])
async def test_async(topic, connection):
    assert connection is asyncio.get_running_loop()
    assert await answer_later(topic) == "ok"

def test_thread():
    thread = threading.Thread(target=answer, args=["thread"])
    thread.start(), thread.join()

class TestInAClass:
    async def test_method(self):
        assert vars(self) == dict()
        self.reply = await answer_later("method")

class Old(unittest.IsolatedAsyncioTestCase):
    async def test_old(self):
        self.assertEqual(await answer_later("old"), "ok")
"""
ANYIO = "pytestmark = pytest.mark.anyio\n@pytest.fixture(scope='module')\ndef anyio_backend(): return 'asyncio'"
SESSION_LOOP = "pytestmark = pytest.mark.asyncio(loop_scope='session')"


@pytest.fixture(autouse=True)
def _project_with_tests(project, provider):
    pytest.importorskip("pytest_django")
    use_tests(project, provider)


@pytest.mark.parametrize(
    ("plugin", "module", "marks", "fixture"),
    [
        ("anyio.pytest_plugin", "anyio", ANYIO, "pytest.fixture(scope='module')"),
        ("pytest_asyncio.plugin", "pytest_asyncio", "pytestmark = pytest.mark.asyncio", "pytest_asyncio.fixture"),
        (
            "pytest_asyncio.plugin",
            "pytest_asyncio",
            SESSION_LOOP,
            "pytest_asyncio.fixture(scope='session', loop_scope='session')",
        ),
    ],
)
def test_async_tests_own_their_calls(project, provider, plugin, module, marks, fixture):
    write_tests(project, ASYNC_TESTS.format(module=module, marks=marks, fixture=fixture))
    assert set(tallies(project.record("-p", plugin)).values()) == {(5, 0, 0)}
    run = project.gate("-p", plugin)
    assert run.ending == ("pass", 0)
    assert run.usage == (0, 5, 0)


def test_no_plugin_retries_an_attempt_or_makes_a_failure_of_a_hang(project):
    project.settings(timeout=2)
    write_tests(
        project,
        """
        import asyncio

        def test_lucky():
            log("tried")
            assert False

        def test_slow():
            time.sleep(0.5)

        @pytest.mark.asyncio
        async def test_hang():
            await asyncio.sleep(60)
        """,
    )
    plugins = ["-ppytest_rerunfailures", "-ppytest_timeout", "-ppytest_asyncio.plugin"]
    run = project.pytest(FILE, *plugins, "--reruns=3", "--timeout=0.2")
    assert tallies(run) == {"test_lucky": (0, 1, 0), "test_slow": (1, 0, 0), "test_hang": (0, 0, 1)}
    assert run.asked == ["tried"]


DJANGO_SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db", "TEST": {"NAME": "test.db"}}}
"""
DJANGO_TESTS = """
from django.contrib.auth.models import Group
from django.test import TestCase, TransactionTestCase

@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        Group.objects.create(name="seeded")

def add_one(name):
    Group.objects.create(name=name)  # the name is unique, so this fails if an earlier attempt's row is left
    assert answer(name) == "ok"

@pytest.mark.django_db(transaction=True)
def test_transactional():
    add_one("transactional")

@pytest.mark.django_db
def test_seeded():
    add_one("plain")
    assert Group.objects.filter(name="seeded").exists()

class TestAtomic(TestCase):
    @classmethod
    def setUpTestData(cls):
        Group.objects.create(name="class")

    def test_it(self):
        add_one("atomic")
        assert Group.objects.count() == 3

class TestFlushed(TransactionTestCase):
    def test_it(self):
        add_one("flushed")
"""


@pytest.mark.parametrize("workers", [(), ("-n2",)])
def test_django_tests_keep_their_seeded_rows_and_spare_the_real_database(project, workers):
    project.write("shop_settings.py", DJANGO_SETTINGS)
    write_tests(project, DJANGO_TESTS)
    project.env |= {"DJANGO_SETTINGS_MODULE": "shop_settings", "PYTHONPATH": str(project.root)}
    assert project.run("django-admin", "migrate").status == 0
    with closing(sqlite3.connect(project.root / "real.db", isolation_level=None)) as real:
        real.execute("insert into auth_group (name) values ('real')")
        run = project.record("-p", "pytest_django.plugin", *workers)
        assert list(tallies(run).values()) == [(5, 0, 0)] * 4
        assert real.execute("select name from auth_group").fetchall() == [("real",)]
