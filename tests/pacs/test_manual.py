"""The commands, and the manual's examples with this test's addresses put in."""

import os
import re
import shlex
from pathlib import Path

import psycopg
import pytest
from PIL import Image
from psycopg.conninfo import make_conninfo

from tests.support.commands import cbidr, cbidr_json, error_of
from tests.support.engine import one, refused, work
from tests.support.orthanc import PASSWORD, uid

PAGE = (Path(__file__).parents[2] / "docs/pacs.md").read_text()


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_commands(hospital, db, server, monkeypatch, tmp_path):
    hospital.fill()
    monkeypatch.chdir(tmp_path)
    db.execute(f"alter database {db.info.dbname} set log_statement = 'all'")
    monkeypatch.setenv("CBIDR_DATABASE_URL", hospital.url)
    monkeypatch.setenv("CBIDR_PACS_PASSWORD", PASSWORD)
    monkeypatch.setenv("CBIDR_PACS_INDEX_PASSWORD", "s3cret too")
    script = "".join(examples("sh")).replace("https://pacs.example.org", hospital.proxy.url)
    script = script.replace("postgresql://reader@db.example.org/orthanc", shlex.quote(hospital.orthanc.index_url))
    for line in script.splitlines():
        result = cbidr(*shlex.split(line)[1:])
        assert (bool(result.stdout), result.stderr) == (True, "")
        assert "search" not in line or uid(2, 1) in result.stdout
    assert Image.open("hits.png").width > 200
    assert db.execute("select api, listing from cbidr.pacs").fetchall() == [("orthanc", "index")]

    hospital.delete(0, 1)
    assert [(row["rows"], row["described"]) for row in cbidr_json("pacs", "sync")] == [(5, 5)]
    logs = server.log.read_text() + Path(os.environ["CBIDR_HOME"], "worker.log").read_text()
    assert ("cbidr.register_pacs" in logs, "s3cret" in logs) == (True, False)

    db.execute("alter server cbidr_pacs_main options (set dbname 'absent')")
    assert "chest is not in step" in error_of("pacs", "sync", "chest", "--quick")


def test_no_password_is_taken_on_the_command_line(monkeypatch):
    link = ["pacs", "link", "cases", "--url", "http://127.0.0.1"]
    for index in ("postgresql://me:s3cret@127.0.0.1/orthanc", "s3cret"):
        assert "s3cret" not in error_of(*link, "--index", index, status=2)
    monkeypatch.delenv("CBIDR_PACS_PASSWORD", raising=False)
    assert "set CBIDR_PACS_PASSWORD" in cbidr(*link, "--user", "me", status=1, input="").stderr


def test_a_second_database_searches_by_uid(hospital, db, client, new_database):
    hospital.fill(4)
    linking, granting, naming, by_dblink, by_foreign_table = examples("sql")
    linking = linking.replace("https://pacs.example.org", hospital.proxy.url)
    before, after = linking.replace("'secret'", psycopg.sql.quote(PASSWORD)).split("call cbidr.wait('films');")
    db.execute(before)
    work(hospital.url)
    db.execute("call cbidr.wait('films')")
    assert db.execute(after).fetchall() == [(None, 8)]
    db.execute(granting)

    like = one(db, "select id from films where sop_instance_uid = %s", uid(1, 1))
    expected = db.execute(
        "select rank, sop_instance_uid, series_uid, study_uid, score "
        "from cbidr.search('films', like_id => %s, k => 5) join films using (id) order by rank",
        [like],
    ).fetchall()
    assert len(expected) == 5
    with psycopg.connect(new_database("template0"), autocommit=True) as ris:
        ris.execute(
            naming.replace("cbidr.example.org", db.info.host).replace("dbname 'cbidr'", f"dbname '{db.info.dbname}'")
        )
        for recipe in (by_dblink, by_foreign_table):
            set_up, query = recipe.split(";", 1)
            ris.execute(set_up)
            assert ris.execute(query).fetchall() == expected
        assert ris.execute("select * from similar_films where like_uid = '9'").fetchall() == []
        with refused("P0002", '"9"'):
            ris.execute(by_dblink.split(";")[1].replace(uid(1, 1), "9"))
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            ris.execute("select dblink_exec('cbidr', 'delete from films')")
        assert one(ris, "select array_agg(extname::text order by extname) from pg_extension") == [
            "dblink",
            "plpgsql",
            "postgres_fdw",
        ]

    with psycopg.connect(make_conninfo(hospital.url, user="ris")) as reader:
        plan = one(reader, "explain (analyze, format json) select * from similar_films where like_uid = '2.25.7.1.1'")
    assert plan[0]["Plan"]["Plans"][1]["Actual Loops"] == 1  # one search, not one for each case
