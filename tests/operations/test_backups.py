"""Dumps, released formats, replicas and poolers."""

import json
import lzma
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import cbidr_sql
from cbidr_sql.client import Client
from cbidr_sql.database import schema
from tests.operations.films import film
from tests.operations.furnishing import answers, as_role
from tests.support.commands import cbidr, cbidr_json, error_of
from tests.support.engine import counting_reads, one, refused, until, work
from tests.support.servers import another_server, catalogue, copy_roles, load, run

FORMATS = Path(__file__).with_name("formats")
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
OIDS = """
    select oid from pg_class where oid >= 16384 union all select oid from pg_proc where oid >= 16384
    union all select oid from pg_type where oid >= 16384 union all select oid from pg_trigger"""


def answers_at(url):
    with as_role(url, "steward") as db:
        return answers(db)


def assert_it_goes_on_working(url):
    """Its triggers fire and are watched, its policies hold, and a worker finds all that is stored sound."""
    with as_role(url, "steward") as db, as_role(url, "nurse") as nurse:
        client = Client(db)
        with counting_reads(db) as reads:
            client.knn("cases", like_id=1)
        assert reads["bounds"] > 0
        db.execute("insert into cases (id, v, image) select 500, v, image from cases where id = 1")
        db.execute("update cases set image = %b where id = 3", [film(0)])
        db.execute("delete from cases where id = 5")
        job = client.submit("cases", "check", {})
        work(url)
        assert client.result("cases", job)["sound"]
        nearest = client.knn("cases", like_id=1, descriptor="histogram", k=99)
        assert [(row.id, row.distance) for row in nearest[:2]] == [(3, 0), (500, 0)]
        assert 5 not in [row.id for row in nearest]
        assert max(row.id for row in Client(nurse).knn("cases", like_id=1, k=99)) < 500
        assert one(db, "select array_agg(problem) from cbidr.pacs_links") == [None]
        db.execute("alter table cases disable trigger cbidr_rows, enable always trigger cbidr_rows")
        with refused("55000", "disabled"):
            client.search("cases", like_id=1)


def test_a_plain_and_a_parallel_restore(server, furnished, new_database, tmp_path):
    plain, parallel = new_database("template0"), new_database("template0")
    load(server, plain, run(server, "pg_dump", furnished))
    run(server, "pg_dump", "--format=directory", "--jobs=3", "--file", tmp_path / "dump", furnished)
    run(server, "pg_restore", "--jobs=3", "--exit-on-error", "--dbname", parallel, tmp_path / "dump")
    with psycopg.connect(furnished) as original:
        oids = set(original.execute(OIDS))
    for copy in (plain, parallel):
        with psycopg.connect(copy) as db:
            assert not oids & set(db.execute(OIDS))
        assert answers_at(copy) == answers_at(furnished)
        assert_it_goes_on_working(copy)


def test_a_restore_into_a_new_cluster_where_oids_repeat(server, furnished):
    """Two new clusters number a dump's objects alike, so a copy of a copy meets its own OIDs again."""
    with another_server(server) as first, another_server(server) as second:
        for other in (first, second):
            copy_roles(server, other)
        load(first, first.url, run(server, "pg_dump", furnished))
        load(first, first.url, "select cbidr_engine.sweep()")
        load(second, second.url, "select pg_current_xact_id();" + run(server, "pg_dump", first.url))
        triggers = "select array_agg(oid order by tgname) from pg_trigger where tgrelid = 'cases'::regclass"
        with psycopg.connect(first.url) as a, psycopg.connect(second.url) as b:
            assert one(a, triggers) == one(b, triggers)
        assert answers_at(second.url) == answers_at(furnished)


@pytest.mark.parametrize("release", ["today", *sorted(file.stem for file in FORMATS.glob("*.json"))])
def test_a_format_opens_in_this_release(release, server, url, furnished, new_database, pacs_url, tmp_path):
    folder = FORMATS
    if release == "today":
        folder, release = FORMATS if os.environ.get("CBIDR_WRITE_FORMAT") else tmp_path, version("cbidr")
        (folder / f"{release}.sql.xz").write_bytes(lzma.compress(run(server, "pg_dump", furnished).encode(), preset=1))
        (folder / f"{release}.json").write_text(json.dumps(answers_at(furnished), indent=1))

    old = new_database("template0")
    load(server, old, lzma.decompress((folder / f"{release}.sql.xz").read_bytes()).decode())
    schema.upgrade(old)
    load(server, old, f"update cbidr_engine.archives set url = '{pacs_url}'")
    expected, found = json.loads((folder / f"{release}.json").read_text()), answers_at(old)
    assert all(expected.values())
    assert {name: found[name] for name in expected} == expected
    assert_it_goes_on_working(old)
    load(server, old, """
        select cbidr.detach(collection) from cbidr.collections;
        select cbidr.drop_pacs(name) from cbidr.pacs;
        select cbidr.drop_distance('gap')""")  # fmt: skip
    assert catalogue(server, old) == catalogue(server, url)


def test_a_read_only_transaction(furnished):
    with as_role(furnished, "steward") as db:
        db.execute("begin isolation level serializable, read only, deferrable")
        assert answers(db) == answers_at(furnished)
        assert one(db, "select pg_current_xact_id_if_assigned()") is None


def test_a_streaming_replica(server, furnished):
    with another_server(server, replica=True) as replica, as_role(furnished, "steward") as db:
        copy = make_conninfo(replica.url, dbname=db.info.dbname, user="steward")
        before = answers_at(copy)
        assert before == answers_at(furnished)
        db.execute("delete from cases where id = %s", [before["search"][0][0]])
        work(furnished)
        after = answers_at(furnished)
        until(lambda: answers_at(copy) == after != before)

        with as_role(copy, "steward") as standby:
            assert one(standby, "select pg_is_in_recovery()")
            upload = one(standby, "select id from cbidr_engine.uploads")  # made on the primary
            assert len(Client(standby).search("cases", like_upload=upload, descriptor="histogram")) == 10
            assert Client(standby).status()[0]["workers"] is None
        assert [row["id"] for row in cbidr_json("search", "cases", "--id", 1, "--database", copy)] == [
            id for id, _ in after["search"]
        ]
        cbidr("status", "--check", "--max-failed=2", "--database", copy)


@contextmanager
def pgbouncer(server, url):
    """In transaction mode, on a socket, with two sessions that it hands out in turn."""
    with tempfile.TemporaryDirectory(prefix="cbidr-test-") as name:
        folder, target = Path(name), conninfo_to_dict(url)
        server.account.make_private(folder)
        (folder / "users").write_text('"steward" ""\n"daemon" ""\n')
        (folder / "settings").write_text(
            f"[databases]\npooled = host={target['host']} port={target['port']} dbname={target['dbname']}\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = trust\n"
            f"auth_file = {folder}/users\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        identity = {"user": server.account.uid} if server.account.uid != os.geteuid() else {}
        command = [*server.account.wrapper, PGBOUNCER, "--quiet", folder / "settings"]
        with subprocess.Popen(command, **identity) as process:
            try:
                until((folder / ".s.PGSQL.6432").exists, 10)
                yield make_conninfo(host=name, port=6432, dbname="pooled", user="steward")
            finally:
                process.kill()


@pytest.mark.skipif(not PGBOUNCER, reason="pgbouncer is not installed")
def test_pgbouncer_in_transaction_mode(server, furnished, logging_worker):
    with pgbouncer(server, furnished) as pooled, cbidr_sql.connect(pooled) as client:
        db = client.connection
        with db.transaction(), psycopg.connect(pooled) as other:  # opens the second session
            assert one(db, "select pg_backend_pid()") != one(other, "select pg_backend_pid()")
        assert len({one(db, "select pg_backend_pid()") for _ in range(4)}) == 2
        assert answers(db) == answers_at(furnished)
        assert len({tuple(row.id for row in client.search("cases", like_id=1)) for _ in range(12)}) == 1

        as_worker = make_conninfo(pooled, user="daemon")
        assert "transaction pooler" in error_of("worker", "--database", as_worker)
        assert "transaction pooler" in error_of("retry", "--database", as_worker)
        logging_worker(furnished)
        until(lambda: client.status()[0]["workers"])
        (twin,) = client.knn("cases", like_upload=client.upload("cases", film(0)), descriptor="histogram", k=1)
        assert (twin.id, twin.distance) == (1, 0)
