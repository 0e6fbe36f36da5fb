"""Ways in, upgrades and restores."""

import os
import shutil
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from cbidr_sql.database import extension, schema
from cbidr_sql.errors import CbidrError
from tests.support.commands import cbidr, error_of
from tests.support.engine import build_index, counting_reads, drain, one, refused
from tests.support.servers import catalogue, load, run
from tests.support.world import World

TOP = Path(__file__).parents[2]
WAYS = ["upgrade", "alembic", "script", "extension"]


def test_a_restored_dump_gives_the_same_answers_and_its_triggers_fire(server, db, url, new_database):
    db.execute("create table first (); drop table first")
    world = World(db, seed=1).create(500)
    db.execute("alter table cases drop column note; alter table cases add column note text")
    drain(url)
    build_index(url)
    world.change(20)
    query = {"like_vector": world.vector(), "clinical": world.clinical(0)}
    copy = new_database("template0")
    load(server, copy, run(server, "pg_dump", url))
    with psycopg.connect(copy, autocommit=True) as restored:
        with counting_reads(restored) as reads:
            found = Client(restored).search("cases", **query)
        assert reads["blocks"] > 0
        assert [(row.id, pytest.approx(row.score)) for row in found] == [
            (row.id, row.score) for row in world.client.search("cases", **query)
        ]
        world.db, world.client = restored, Client(restored)
        world.change(40)
        world.check(5)
        drain(copy)
        world.check(5)
        restored.execute("alter table cases disable trigger cbidr_rows, enable always trigger cbidr_rows")
        with refused("55000", "disabled"):
            world.client.search("cases", **query)


def install(way, server, url, installed=None):
    """Each way raises RuntimeError, with what the user would read."""
    match way:
        case "upgrade":
            try:
                schema.upgrade(url)
            except (CbidrError, psycopg.Error) as error:
                raise RuntimeError(str(error)) from error
        case "alembic":
            environment = os.environ | {"CBIDR_DATABASE_URL": url}
            run(server, Path(sys.executable), "-m", "alembic", "upgrade", "head", cwd=TOP, env=environment)
        case "script":
            load(server, url, schema.script(installed))
        case "extension":
            extension.write(extension_folder(server))
            load(server, url, "drop extension if exists cbidr; create extension cbidr; select cbidr_extension.setup();")


def extension_folder(server):
    return Path(run(server, "pg_config", "--sharedir").strip(), "extension")


@pytest.fixture
def plain_database(server, new_database):
    """Makes one whose owner is no superuser and has an empty search_path, with pgvector in an odd schema."""

    def make():
        url = new_database("template0")
        with psycopg.connect(url, autocommit=True) as admin:
            if not one(admin, "select to_regrole('tenant')"):
                admin.execute("create role tenant login; alter role tenant set search_path = ''")
            admin.execute(f"alter database {admin.info.dbname} owner to tenant")
            admin.execute('create schema "Ex tra" authorization tenant; create extension vector schema "Ex tra"')
        return make_conninfo(url, user="tenant")

    return make


def test_every_way_in_gives_the_same_database(server, plain_database):
    catalogues = []
    for way in WAYS:
        url = plain_database()
        install(way, server, url)
        catalogues.append(catalogue(server, url))
        with Client.open(url) as client:
            assert client.distance("euclidean", [0, 0], [3, 4]) == 5
    assert len(catalogues[0]) > 5000
    assert catalogues[1:] == [catalogues[0]] * 3


def test_the_extension_owns_no_data_and_its_database_can_be_restored(server, new_database):
    url, copy = new_database("template0"), new_database("template0")
    cbidr("db", "extension", extension_folder(server))
    with psycopg.connect(url, autocommit=True) as db:
        with db.transaction():
            db.execute("create extension cbidr cascade; select cbidr_extension.setup()")
            assert (one(db, "show search_path"), one(db, "show check_function_bodies")) == ('"$user", public', "on")
        members = """
            select array_agg(pg_describe_object(classid, objid, 0)) from pg_depend
            where deptype = 'e' and refobjid = (select oid from pg_extension where extname = 'cbidr')"""
        assert one(db, members) == ["function cbidr_extension.setup()"]
        world = World(db, seed=3).create(60)
        drain(url)
    load(server, copy, run(server, "pg_dump", url))
    with psycopg.connect(copy, autocommit=True) as restored:
        world.db, world.client = restored, Client(restored)
        restored.execute("select cbidr_extension.setup(); drop extension cbidr")
        assert world.client.status()[0]["described"] > 50
        world.check(3)


@pytest.fixture
def next_release(monkeypatch, tmp_path):
    """Switches to a release whose one new revision runs the given SQL."""

    def switch(statements):
        folder = shutil.copytree(schema.MIGRATIONS, tmp_path / str(len(statements)) / "migrations")
        head = schema.head_revision()
        (folder / "versions/9000_next.sql").write_text(statements)
        (folder / "versions/9000_next.py").write_text(
            "from pathlib import Path\nfrom cbidr_sql.database.schema import run_in_revision\n"
            f"revision, down_revision = '9000', '{head}'\n"
            "def upgrade(): run_in_revision(Path(__file__).with_suffix('.sql'))\n"
        )
        monkeypatch.setattr(schema, "MIGRATIONS", folder)
        return head

    return switch


@pytest.mark.parametrize("way", ["upgrade", "script", "extension"])
def test_an_upgrade_is_all_or_nothing_and_equals_a_fresh_install(way, server, db, url, new_database, next_release):
    revision = next_release("alter table cbidr_engine.jobs add note text;")
    fresh, before = new_database("template0"), catalogue(server, url)
    db.execute("alter function cbidr.detach rename to former; create procedure cbidr.detach(regclass) begin atomic end")
    blocked = catalogue(server, url)
    with pytest.raises(RuntimeError, match="cannot change routine kind"):  # in sql/, after the revision has run
        install(way, server, url, revision)
    assert catalogue(server, url) == blocked
    assert one(db, "select version_num from cbidr_engine.alembic_version") == revision

    db.execute("drop procedure cbidr.detach; alter function cbidr.former rename to detach")
    world = World(db, seed=2).create(50)
    install(way, server, url, revision)
    drain(url)
    world.check(2)
    db.execute("select cbidr.detach('cases'); drop table cases")
    schema.upgrade(fresh)
    assert before != catalogue(server, url) == catalogue(server, fresh)


def test_upgrading_again_changes_nothing(server, db, url):
    world = World(db, seed=2).create(50)
    drain(url)
    before = catalogue(server, url)
    schema.upgrade(url)
    assert catalogue(server, url) == before
    world.check(3)


@pytest.mark.parametrize("stamp", ["cbidr 9999 0 0.0.1", f"cbidr {schema.head_revision()} 0 100.0.0"])
def test_a_later_release_is_refused(server, db, url, stamp):
    db.execute(f"comment on schema cbidr_engine is '{stamp}'")
    with pytest.raises(CbidrError, match="later release"):
        Client.open(url)
    for way in WAYS:
        with pytest.raises(RuntimeError, match="later release"):
            install(way, server, url, schema.head_revision())


def test_a_script_for_another_revision_is_refused(server, url, new_database):
    head = schema.head_revision()
    with pytest.raises(RuntimeError, match=f"cbidr db script --from {head}"):
        install("script", server, url)
    with pytest.raises(RuntimeError, match="the database has none"):
        install("script", server, new_database("template0"), head)
    assert 'unknown revision "7"' in error_of("db", "script", "--from", "7")


def test_as_a_plain_owner_with_pgvector_elsewhere_and_no_search_path(new_database):
    empty = new_database("template0")
    url = make_conninfo(empty, user="keeper")
    with psycopg.connect(empty, autocommit=True) as admin:
        admin.execute(f"create role keeper login; alter database {admin.info.dbname} owner to keeper")
        with refused("42501", "pgvector is not installed"):
            schema.upgrade(url)
        admin.execute('create schema "Ex tra" authorization keeper; create extension vector schema "Ex tra"')
        admin.execute("alter role keeper set search_path = ''")
    with pytest.raises(CbidrError, match="cbidr db upgrade"):
        Client.open(url)
    with Client.open(url, install=True) as client:
        client.connection.execute('create table public.cases (id int primary key, v "Ex tra".vector(2), age int)')
        client.attach("public.cases", embedding="v", clinical=["age"])
        client.connection.execute("insert into public.cases select n, array[n, 0], n from generate_series(1, 200) n")
        client.wait("public.cases", timeout=60)  # starts a worker as this role
        for _ in range(2):
            assert [row.id for row in client.search("public.cases", like_id=20, k=2)] == [19, 21]
            assert client.status()[0]["described"] == 200
            assert client.connection.execute("table cbidr.cases_descriptors").rowcount == 200
            build_index(url)
        assert client.distance("euclidean", [0, 0], [3, 4]) == 5
