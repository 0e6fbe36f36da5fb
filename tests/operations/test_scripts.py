"""The psql scripts for analysts, on a table with awkward names."""

import csv
import io
import json
from pathlib import Path

import pytest

from tests.operations.films import film
from tests.support.engine import one
from tests.support.servers import run

SCRIPTS = Path(__file__).parents[2] / "scripts"
TABLE = '"Odd films"'


def test_load_search_duplicates_and_export(server, db, url, client, tmp_path, logging_worker):
    def script(name, **variables):
        options = [f"--variable={key}={value}" for key, value in {"collection": TABLE, **variables}.items()]
        output = run(server, "psql", "-X", "--csv", "-d", url, *options, "-f", SCRIPTS / f"{name}.sql")
        return list(csv.DictReader(io.StringIO(output)))

    db.execute(f'create table {TABLE} ("Key" serial primary key, "The film" bytea, age int, dx text, patient int)')
    insert = f'insert into {TABLE} ("The film", age, dx, patient) values (%b, %s, %s, 1)'
    db.cursor().executemany(insert, [(film(n), -n, "=1+1") for n in range(8)])
    client.attach(TABLE, clinical=["age"], label="dx", patient="patient", descriptors=["histogram"])
    logging_worker(url)
    file = tmp_path / "it's a $(film).png"
    file.write_bytes(film(2))

    values = json.dumps({"age": 57, "dx": "it's benign", "patient": 2})
    assert script("load_image", file=file, values=values) == [{"id": "9", "failure": ""}]
    assert one(db, f'select "The film" from {TABLE} where age = 57') == film(2)
    found = script("search", file=file, clinical='{"age": 57}', k=2)
    assert [(row["id"], row["image_distance"]) for row in found] == [("9", "0"), ("3", "0")]
    assert [int(row["id"]) for row in script("search", id=9)] == [row.id for row in client.search(TABLE, like_id=9)]
    assert script("duplicates") == [{"id_a": "3", "id_b": "9", "distance": "0"}]

    file.write_bytes(b"no image")
    assert script("load_image", file=file)[0]["failure"]
    script("export", file=tmp_path / "all rows.csv")
    rows = list(csv.DictReader((tmp_path / "all rows.csv").open()))
    assert list(rows[0]) == ["Key", "age", "dx", "patient", "histogram"]
    assert [(row["age"], row["dx"]) for row in rows[7:9]] == [("-7", "'=1+1"), ("57", "it's benign")]
    assert (rows[2]["histogram"], rows[9]["histogram"]) == (rows[8]["histogram"], "")

    with pytest.raises(RuntimeError, match="No such file"):
        script("load_image", file=tmp_path / "absent.png")
    with pytest.raises(RuntimeError, match="invalid input syntax"):
        script("search", id="1); drop table x; --")
    assert one(db, f"select count(*) from {TABLE}") == 10
    assert one(db, "select count(*) from pg_largeobject_metadata") == 0


def test_an_export_runs_no_file_name_and_no_heading(server, db, url, client, tmp_path):
    def export(*options):
        script = SCRIPTS / "export.sql"
        run(server, "psql", "-X", "-d", url, "--variable=collection=films", *options, "-f", script, cwd=folder)

    folder = tmp_path / "exports"
    folder.mkdir()
    db.execute('create table films (id int primary key, image bytea, "=1+1" int, "@dx" text)')
    db.execute("insert into films values (1, null, -1, %s)", ["\t=2"])
    client.attach("films", clinical=["=1+1"], label="@dx", descriptors=["histogram"])
    names = {"|touch ran", "(1) rows.csv"}
    for name in names:
        export(f"--variable=file={name}")
        assert (folder / name).read_text() == "id,'=1+1,'@dx,histogram\n1,-1,'\t=2,\n"
    with pytest.raises(RuntimeError, match="no file is named"):
        export()
    assert {file.name for file in folder.iterdir()} == names


@pytest.mark.parametrize(("script", "cause"), [("search", "no query is named"), ("load_image", "no image column")])
def test_what_is_missing_is_named(server, db, url, client, script, cause):
    db.execute("create table films (id int primary key, v vector(1))")
    client.attach("films", embedding="v")
    with pytest.raises(RuntimeError, match=cause):
        run(server, "psql", "-X", "-d", url, "--variable=collection=films", "-f", SCRIPTS / f"{script}.sql")
