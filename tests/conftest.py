"""One real PostgreSQL for the run, and a fresh database for each test.

CBIDR_TEST_POSTGRES=16 runs the tests on PostgreSQL 16 with pgvector 0.7.
CBIDR_TEST_CITUS_URL names a Citus cluster; the tests that tests/support/citus.py lists then run there too.
"""

import itertools
import os
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import extractor_worker  # noqa: F401 (turns telemetry off)
from benchmarks.cluster import URL_VARIABLE, Cluster
from cbidr_sql.client import Client
from cbidr_sql.database import binaries, embedded, schema
from tests.support.citus import DISTRIBUTING, NOT_ON_CITUS, ON_CITUS
from tests.support.commands import stop_started_workers

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def server():
    with tempfile.TemporaryDirectory(prefix="cbidr-test-") as folder:
        home = Path(folder)
        home.chmod(0o755)
        server = embedded.EmbeddedServer(home, new_major=os.environ.get("CBIDR_TEST_POSTGRES", embedded.NEW_MAJOR))
        if server.major == "16":
            binaries.install(server.programs.parent, "16", pgvector="0.7.*")
        server.start()
        try:
            with psycopg.connect(server.url, autocommit=True) as admin:
                admin.execute("alter system set fsync = off")
                admin.execute("select pg_reload_conf()")
                admin.execute("create database installed")
            schema.upgrade(make_conninfo(server.url, dbname="installed"))
            yield server
        finally:
            server.stop()


@pytest.fixture(autouse=True)
def _own_home(tmp_path):
    with pytest.MonkeyPatch.context() as own:  # not the test's, which it may undo
        own.setenv("CBIDR_HOME", str(tmp_path / "cbidr-home"))
        for name in ("CBIDR_DATABASE_URL", "CBIDR_WEIGHTS", "CBIDR_FILE_ROOTS"):
            own.delenv(name, raising=False)
        yield


@pytest.fixture
def new_database(server, _own_home):
    """Makes databases that go when the test ends, and returns each one's URL."""
    names = []

    def make(template="installed"):
        names.append(f"test_{next(_numbers)}")
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute(f"create database {names[-1]} template {template}")
        return make_conninfo(server.url, dbname=names[-1])

    yield make
    stop_started_workers()
    with psycopg.connect(server.url, autocommit=True) as admin:
        for name in names:
            admin.execute(f"drop database {name} with (force)")


@pytest.fixture(scope="session")
def cluster():
    if not os.environ.get(URL_VARIABLE):
        pytest.skip(f"{URL_VARIABLE} names no Citus cluster")
    cluster = Cluster(os.environ[URL_VARIABLE])
    cluster.create("cbidr_test_installed")
    cluster.freeze("cbidr_test_installed")
    yield cluster
    cluster.drop("cbidr_test_installed")


@pytest.fixture
def citus_url(cluster, _own_home):
    yield cluster.create("cbidr_test", template="cbidr_test_installed")
    stop_started_workers()
    cluster.drop("cbidr_test")


def pytest_generate_tests(metafunc):
    module = metafunc.definition.nodeid.removeprefix("tests/").partition(".py")[0]
    listed = module in ON_CITUS and metafunc.function.__name__ not in NOT_ON_CITUS
    if os.environ.get(URL_VARIABLE) and listed and "url" in metafunc.fixturenames:
        metafunc.parametrize("url", ["local", "citus"], indirect=True)


@pytest.fixture
def url(request):
    if getattr(request, "param", None) != "citus":
        return request.getfixturevalue("new_database")()
    url = request.getfixturevalue("citus_url")
    with psycopg.connect(url) as db:
        db.execute(DISTRIBUTING)
    return url


@pytest.fixture
def db(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def client(db, url):
    return Client(db, url)
