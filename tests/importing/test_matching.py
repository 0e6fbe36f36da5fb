"""A folder with a table: which row goes with which image, and regions."""

import pytest

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.report import Finding


@pytest.mark.parametrize(
    "reference",
    ["sub/Café.png", "Café.png", "Café", "CAFE\u0301.PNG", r"C:\scans\sub\Café.png", "./sub/Café", "sub"],
)
def test_ways_to_name_an_image(put, run, rows, reference):
    put("sub/Café.png", "other.png")
    run(f"age,scan\n57,{reference}\n")
    assert rows("file, age") == [("other.png", None), ("sub/Café.png", 57)]


def test_nothing_is_set_aside_in_silence(put, run, rows):
    put("a.png", "b.png", "c.png")
    csv = "My study\nfile,age,x\n,years,\na.png,50,\na.png,50,\nb.png,60,\nb.png,61,\nd.png,70,\nTotal,291,\n"
    assert run(csv).report.listed == {
        Finding.ABOVE_HEADER: ["line 1: My study"],
        Finding.ROW_WITHOUT_IMAGE: ["line 3: (no name)", "line 8: d.png", "line 9: Total"],
        Finding.IMAGE_WITHOUT_ROW: ["c.png"],
        Finding.REPEATED_ROW: ["line 5: a.png"],
        Finding.SEVERAL_ROWS: ["b.png: lines 6, 7"],
    }
    assert rows("file, age") == [("a.png", 50), ("b.png", 60), ("b.png", 61), ("c.png", None)]
    run(csv, name="listed", listed_only=True)
    assert rows("file", "listed") == ["a.png", "b.png", "b.png"]


def test_a_row_of_another_folder_is_not_this_image(put, run, rows):
    put("1.png", "2.png")
    run("file,age\nimages/1.png,50\ntest/1.png,60\ntest/2.png,70\n")
    assert rows("file, age") == [("1.png", 50), ("2.png", None)]


@pytest.mark.parametrize(
    ("csv", "options", "message"),
    [
        ("file,age\n1.png,5\n", {}, "line 2: '1.png' may be 'a/1.png' or 'b/1.png'"),
        ("file,age\nx.png,5\n", {}, "no column of table.csv names images"),
        ("file,age\nx.png,5\n", {"file_column": "file"}, "has 'x.png', and the folder has '2.png'"),
        ("left,right\n2.png,3.png\n", {}, "choose one with --file-column"),
        ("2.png,5\n3.png,6\n", {}, "has no header"),
        ("file,age\n2.png,5\n", {"label": "class"}, "no column 'class'; the columns are file, age"),
        ("file,age\n2.png,5\n", {"clinical": ["sex"]}, "no column 'sex'"),
        ("file,age\n2.png,5\n3.png,6\na/1,90+\n", {"clinical": ["age"]}, r"line 4.*'90\+' is not a number"),
        ("file,roi\n2.png,1 2 3\n3.png,1 2\n", {"region": ["roi"]}, "line 3: '1 2' is not a region"),
        ("file,roi\n2.png,m.png\n", {"region": ["roi"]}, "--masks"),
    ],
)
def test_a_doubt_stops_the_import_before_it_writes(put, run, client, csv, options, message):
    put("a/1.png", "b/1.png", "2.png", "3.png")
    with pytest.raises(CbidrError, match=message):
        run(csv, **options)
    assert client.connection.execute("select to_regclass('cases')").fetchone() == (None,)


def test_names_and_values_stay_data(put, run, rows):
    put("a'; --%s.png")
    name = '"100% {odd} "" name"'
    csv = "ID,File,Image,xmin,Note %s {x},note %s {x},\n007,a'; --%s.png,$1,2,'); drop table t --,\\N ok,z\n"
    loaded = run(csv, name=name, patient="source_id", clinical=["IMAGE"])
    (row,) = rows("*", name)
    del row["image"], row["sha256"]
    assert row == {
        "id": 1,
        "file": "a'; --%s.png",
        "source_id": "007",
        "source_file": "a'; --%s.png",
        "source_image": "$1",
        "source_xmin": 2,
        "note_s_x": "'); drop table t --",
        "note_s_x_2": "\\N ok",
        "column_7": "z",
    }
    assert (loaded.roles["patient"], loaded.roles["clinical"]) == ("source_id", ["source_image"])


def test_a_label_is_one_class_as_typed(put, run, rows):
    put("a.png", "b.png")
    run("file,sick,findings,who\na,1,Mass|Nodule,1.1\nb,0,Mass,1.10\n", label="sick", patient="who")
    assert rows("sick::text, findings, who") == [("1", ["Mass", "Nodule"], "1.1"), ("0", ["Mass"], "1.10")]


def test_shapes(put, run, rows):
    put("a.png", "b.png")
    run('file,roi\na,"1,2,5,6"\na,"<(8,8),3>"\nb,NA\n', region=["roi"])
    assert rows("file, region") == [("a.png", "(5,6),(1,2)"), ("a.png", "<(8,8),3>"), ("b.png", None)]
    run("file;x;y;r\na;8;8;2,5\nb;;;\n", region=["x", "y", "r"], name="circles")
    assert rows("region", "circles") == ["<(8,8),2.5>", None]


@pytest.mark.parametrize(
    "mask",
    ["a_outline.png", "drawn/a_outline.png", "../drawn/a_outline.png", "../drawn/a.png", "masks/a.png"],
)
def test_masks_are_found_and_are_no_cases(put, run, rows, draw, mask):
    put("a.png", "b.png", mask)
    csv = f"file,outline\na.png,{mask.rpartition('/')[2]}\nb.png,lost.png\n"
    report = run(csv, file_column="file", region=["outline"]).report
    assert rows("file, region") == [("a.png", draw(mask)), ("b.png", None)]
    assert report.listed[Finding.MISSING_MASK] == ["line 3: lost.png"]

    put(mask, content=draw("redrawn"))
    assert run(csv, file_column="file", region=["outline"]).report.rows == {"updated": 1, "unchanged": 1}
    assert rows("region") == [draw("redrawn"), None]


def test_a_volume_of_masks_goes_frame_by_frame(put, run, rows, draw):
    put("a.tif", "b.tif", content=draw("1", "2", format="TIFF"))
    put("a_seg.tif", content=draw("1", "2", format="TIFF"))
    put("b_seg.tif", content=draw("1", "2", "3", format="TIFF"))
    report = run("file,mask\na,a_seg\nb,b_seg\n", region=["mask"]).report
    assert rows("file, frame, image = region") == [("a.tif", 1, True), ("a.tif", 2, True)]
    assert report.listed[Finding.UNREADABLE] == ["b.tif: its mask b_seg.tif has 3 frames, and it has 2"]


def test_breast_ultrasound_from_csv_and_workbook(shared_data, run, rows):
    data = shared_data / "breast-ultrasound"
    region = ["Mask_tumor_filename"]
    run(folder=data / "images", table=data / "cases.csv", region=region)
    run(folder=data / "images", table=data / "cases.xlsx", region=region, name="book")
    cases = rows("*")
    assert cases == rows("*", "book")
    assert len(cases) == 256
    assert sum(case["region"] is not None for case in cases) == 252
    assert (cases[4]["age"], cases[4]["signs"]) == (67, ["nipple retraction", "palpable"])
    assert (cases[1]["age"], cases[1]["signs"], cases[1]["birads"]) == (None, None, "4b")
