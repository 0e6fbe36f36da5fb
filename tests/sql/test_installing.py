"""Ways in, upgrades and restores."""

import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from cbidr_sql.database import schema
from cbidr_sql.errors import CbidrError
from tests.support.engine import build_index, counting_reads, drain, refused
from tests.support.world import World


def run(server, program, *arguments, input=None):
    result = subprocess.run([server.programs / program, *arguments], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def load(server, url, script):
    run(server, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-d", url, input=script)


def catalogue(server, url):
    dump = run(server, "pg_dump", "--schema-only", url)
    return [line for line in dump.splitlines() if not line.startswith("\\")]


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


def test_the_script_gives_the_same_database_as_upgrade(server, url, new_database):
    scripted = new_database("template0")
    load(server, scripted, schema.script())
    assert catalogue(server, scripted) == catalogue(server, url)
    load(server, scripted, schema.script(schema.head_revision()))
    assert catalogue(server, scripted) == catalogue(server, url)


def test_upgrading_again_changes_nothing(server, db, url):
    world = World(db, seed=2).create(50)
    drain(url)
    before = catalogue(server, url)
    schema.upgrade(url)
    assert catalogue(server, url) == before
    world.check(3)


def test_a_later_release_is_refused(db, url):
    db.execute("comment on schema cbidr_engine is 'cbidr 9999 0'")
    for attempt in (schema.upgrade, Client.open):
        with pytest.raises(CbidrError, match="later release"):
            attempt(url)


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
