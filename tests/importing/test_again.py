"""Importing into a collection that exists."""

import psycopg
import pytest

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing import writing
from cbidr_sql.importing.attaching import settings
from cbidr_sql.importing.report import Finding
from cbidr_sql.importing.target import Target
from tests.support.commands import cbidr

CSV = "file,age,signs,seen\na,50,itch|pain,2024-01-02\nb,60,no,\nc,70,pain,\n"


def test_the_same_import_writes_nothing(put, run, rows):
    put("a.png", "b.png", "c.png")
    run(CSV)
    versions = rows("id, xmin::text")
    assert run(CSV).report.rows == {"unchanged": 3}
    assert run().report.rows == {"unchanged": 3}
    assert run(CSV.replace("signs", "SIGNS")).report.rows == {"unchanged": 3}
    assert rows("id, xmin::text") == versions


def test_changes_keep_ids_and_lose_nothing(put, run, rows, draw, folder):
    put("a.png", "b.png", "c.png", "d.png", "e.png")
    run(CSV)
    put("0.png")
    put("b.png", content=draw("retaken"))
    put("d.png", content=b"")
    (folder / "e.png").unlink()
    report = run("file,age,sex\n0,40,F\na,51,M\nb,60,\n").report
    assert rows("id, file, age, sex, image") == [
        (1, "a.png", 51, "M", draw("a.png")),
        (2, "b.png", 60, None, draw("retaken")),
        (3, "c.png", 70, None, draw("c.png")),
        (4, "d.png", None, None, draw("d.png")),
        (5, "e.png", None, None, draw("e.png")),
        (6, "0.png", 40, "F", draw("0.png")),
    ]
    assert report.rows == {"added": 1, "updated": 2, "unchanged": 2}
    assert report.listed[Finding.GONE] == ["e.png"]
    assert report.listed[Finding.BROKEN] == ["d.png: the file is empty; the stored copy was kept"]


def test_several_rows_of_an_image_keep_their_ids(put, run, rows):
    put("a.png")
    run("file,lesion\na,left\na,right\na,top\n")
    assert run("file,lesion\na,top\na,LEFT side\n").report.rows == {
        "unchanged": 1,
        "updated": 1,
        "removed": 1,
    }
    assert rows("id, lesion") == [(1, "LEFT side"), (3, "top")]


def test_an_interrupted_import_resumes(put, run, rows, monkeypatch):
    put(*(f"{number}.png" for number in range(7)))
    monkeypatch.setattr(writing, "BATCH_FILES", 2)
    files = iter(range(7 + 5, 0, -1))  # all are read, and five stored

    def step():
        if next(files) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(stage=lambda *_: step)
    assert len(rows("id")) == 4
    assert run().report.rows == {"unchanged": 4, "added": 3}
    assert rows("file") == [f"{number}.png" for number in range(7)]


def test_a_table_of_the_user_is_never_touched(put, run, rows, client):
    client.connection.execute("create table cases as select 1 as id, 'a.png' as file, ''::bytea as image")
    put("a.png")
    with pytest.raises(CbidrError, match="was not made by cbidr import"):
        run()
    assert rows("*") == [{"id": 1, "file": "a.png", "image": b""}]


def test_another_folder_does_not_replace_images_unasked(put, run, rows, folder, draw):
    put("1.png", "../other/1.png")
    run()
    with pytest.raises(CbidrError, match=r"holds another '1.png'.*--overwrite"):
        run(folder=folder.parent / "other")
    with pytest.raises(CbidrError, match="was imported without --link"):
        run(link=True)
    run(folder=folder.parent / "other", overwrite=True)
    assert rows("image") == [draw("../other/1.png")]


def test_one_import_at_a_time(put, run, url):
    put("a.png")

    def stage(*_):
        with psycopg.connect(url, autocommit=True) as other, Target(other, "public.cases").claim():
            pass

    with pytest.raises(CbidrError, match="another import"):
        run(stage=stage)


def test_a_second_batch_follows_the_first(put, run, rows, folder):
    put("a.png", "b.png", "../more/c.png")
    run("file,size,signs,side,visits\na,1.5,itch|pain,Left,0\nb,2,no,Right,1\n")
    run("file,size,signs,side,visits\nc,3,PAIN,left,2\n", folder=folder.parent / "more")
    assert rows("size, signs, side, visits") == [
        (1.5, ["itch", "pain"], "Left", 0),
        (2, ["no"], "Right", 1),
        (3, ["pain"], "Left", 2),
    ]


def test_an_attached_column_changes_its_type_and_roles_stay(put, run, rows, client):
    put("a.png", "b.png")
    loaded = run("file,age,signs,class\na,50,no,x\nb,60,itch,y\n", clinical=["age", "signs"], label="class")
    client.attach("cases", **loaded.roles)
    client.attach("cases", **run("file,age,signs,class\na,50.5,no,1\nb,60,itch&pain,2\n").roles)
    assert rows("age, signs, class") == [(50.5, ["no"], 1), (60, ["itch", "pain"], 2)]
    now = settings(client, "cases")
    assert (now["clinical"], now["label"], now["coding"]["signs"]["kind"]) == (
        ["age", "signs"],
        "class",
        "set",
    )


def test_a_role_that_is_not_named_again_is_read_as_before(put, run, rows, client):
    put("a.png", "b.png", "c.png")
    table = "file,who,sick,age\na,1.1,0,50\nb,1.10,1,60\nc,2.5,1,70\n"
    client.attach("cases", **run(table, label="sick", patient="who", clinical=["age"]).roles)
    assert run(table).report.rows == {"unchanged": 3}
    assert rows("who, sick::text") == [("1.1", "0"), ("1.10", "1"), ("2.5", "1")]
    with pytest.raises(CbidrError, match="'old' is not a number"):
        run(table.replace("70", "old"))
    (warning,) = run(table.replace("70", "70.5")).report.warnings
    assert warning.startswith("age was bigint and is now double precision")


def test_leaving_region_out_removes_no_case(put, run, rows):
    put("a.png", "a_left.png", "a_right.png")
    table = "file,masks\na.png,a_left.png&a_right.png\n"
    run(table, file_column="file", region=["masks"])
    with pytest.raises(CbidrError, match="give --region again"):
        run(table, file_column="file")
    assert rows("id, file") == [(1, "a.png"), (2, "a.png")]


def test_a_change_of_type_loses_no_value(put, run, rows):
    put("a.png", "b.png")
    run("file,grade\na,high\nb,low\n")
    with pytest.raises(CbidrError, match=r"the value for 'b.png' would be lost"):
        run("file,grade\na,3\n", kinds={"grade": "number"})
    assert rows("grade") == ["high", "low"]


def test_a_region_does_not_replace_a_column_of_that_name(put, run, rows):
    put("a.png")
    run("file,region,roi\na,arm,1 2 3\n")
    with pytest.raises(CbidrError, match="another kind of region column"):
        run("file,region,roi\na,arm,1 2 3\n", region=["roi"])
    assert rows("region") == ["arm"]


def test_linked_files_follow_a_change_and_a_move(put, run, rows, folder, draw):
    put("a.png", "b.png")
    run(link=True)
    put("a.png", content=draw("retaken"))
    assert run(link=True).report.rows == {"updated": 1, "unchanged": 1}
    moved = folder.rename(folder.parent / "moved")
    run(folder=moved, link=True)
    assert rows("id, image") == [(1, str(moved / "a.png")), (2, str(moved / "b.png"))]


def test_a_linked_file_that_changed_is_described_again(put, run, client, url, folder, draw):
    def distance_after_import():
        client.attach("cases", **run(link=True).roles)
        cbidr("worker", "--drain", "--root", folder, "--database", url)
        return client.connection.execute("select distance from cbidr.knn('cases', like_id => 1)").fetchone()[0]

    put("a.png", "b.png")
    assert distance_after_import() > 0.01
    put("a.png", content=draw("b.png"))
    assert distance_after_import() == pytest.approx(0, abs=1e-5)
