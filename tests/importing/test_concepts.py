"""Concepts from columns and concept files, and their vocabulary."""

import re

import pytest

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing import vocabulary
from cbidr_sql.importing.report import Finding
from cbidr_sql.importing.vocabulary import read_vocabulary

CSV = "file,Findings,Halo\na,Mass|Edema,yes\nb,No Finding,no\nc,n/a,\n"
NONE = ["no finding"]


@pytest.fixture(autouse=True)
def images(put):
    put("a.png", "b.png", "c.png")


def test_no_tag_is_not_unknown(run, rows):
    loaded = run(CSV, concepts=["Findings"], no_concept=NONE)
    assert rows("concepts") == [["Edema", "Mass"], [], None]
    assert (loaded.roles["concepts"], loaded.report.warnings) == ("concepts", [])


@pytest.mark.parametrize(
    "cell", ["x;y", "x & y", "y|x|X", "x|?|y|none", '"x, y"', "x\uff0cy", "\"['x', 'y']\"", "x\uff1by"]
)
def test_separators(run, rows, cell):
    run(f"file,tags,n\na,x,1\nb,y,2\nc,{cell},3\n", concepts=["tags"], no_concept=["none"])
    assert rows("concepts") == [["x"], ["y"], ["x", "y"]]


def test_a_comma_in_a_name_stays_and_empty_may_mean_no_tag(run, rows):
    run('file,concepts\na,"Mass, solid|Cyst"\nb,\nc,[]\n', concepts=["concepts"], no_concept=[""])
    assert rows("concepts") == [["Cyst", "Mass, solid"], [], []]


def test_several_columns(run, rows):
    report = run(CSV, concepts=["findings", "halo"], no_concept=["No Finding", "halo=no", "Nothing"]).report
    assert rows("concepts") == [["findings=Edema", "findings=Mass", "halo=yes"], [], None]
    assert report.warnings == ["--no-concept 'Nothing' matches no value in table.csv."]


def test_a_qualifier_reaches_only_the_parts_known_to_take_it(run, rows):
    run("file,t\na,edge - soft&wavy&cyst\nb,edge - wavy\nc,edge - cyst\n", concepts=["t"])
    assert rows("concepts")[0] == ["edge - cyst", "edge - soft", "edge - wavy"]
    run("file,t\na,edge - soft&wavy&cyst\nb,wavy\nc,edge - wavy\n", concepts=["t"])
    assert rows("concepts")[0] == ["cyst", "edge - soft", "wavy"]


def test_importing_again(run, rows, put):
    run(CSV, concepts=["Findings"], no_concept=NONE)
    for again in (CSV, None):
        assert run(again).report.rows == {"unchanged": 3}
    put("d.png")
    run("file,FINDINGS\na,No Finding\nd,MASS;Cyst\n")
    assert rows("id, concepts") == [(1, []), (2, []), (3, None), (4, ["Cyst", "Mass"])]
    run("file,concepts\nd,other\n")
    assert rows("concepts, source_concepts")[3] == (["Cyst", "Mass"], "other")


def test_a_table_with_some_of_the_columns_leaves_the_concepts(run, rows):
    run(CSV, concepts=["Findings", "Halo"])
    assert "lacks findings" in run("file,Halo\na,no\n").report.warnings[0]
    assert rows("concepts")[0] == ["findings=Edema", "findings=Mass", "halo=yes"]


def test_an_earlier_column_called_concepts_is_not_lost(run, rows):
    run("file,concepts\na,x\nb,y\n")
    with pytest.raises(CbidrError, match="from another table"):
        run(CSV, concepts=["Findings"])
    run("file,concepts\na,x|z\n", concepts=["concepts"])
    assert rows("concepts") == [["x", "z"], ["y"], None]


@pytest.mark.parametrize(
    "text",
    [
        "a\t\tC0000002\tC0000001\nb\t\nc\t\tC0000003\n",
        "b\t\na\tC0000002;C0000001\nc\tC0000003\n",
        "a C0000002;C0000001\nb\nc C0000003",
        "a\tC0000002,C0000001\nb\t\nc\tC0000003\n",
        "\ufeffa,C0000002;C0000001\r\nb,\r\nc,C0000003\r\n",
        "a|C0000002;C0000001\nb|\nc|C0000003\n",
        "ID\tcuis\na\tC0000002;C0000001\nb\t\nc\tC0000003\n",
        'Training set\n\n"ID","CUIs"\n"a.png","c0000002; C0000001;"\n"b.png",""\n"c.png","C0000003"\n',
    ],
    ids=["roco", "tab", "space", "commas", "comma", "bar", "header", "quoted"],
)
def test_concept_files(run, rows, text):
    assert run(text).roles["concepts"] == "concepts"
    assert rows("concepts") == [["C0000001", "C0000002"], [], ["C0000003"]]
    assert run(text).report.rows == {"unchanged": 3}


def test_ids_under_another_heading_are_no_concepts(run):
    assert "concepts" not in run("file,patient\na,C0000001\nb,C0000002\n").roles


def test_a_file_pattern_matches_longer_file_names(put, run, rows):
    put("7_left_69_F.png", "7_right_69_F.png")
    run("name,n\n7_right.png,2\n7_left,1\n", file_pattern=re.compile(r"\d+_[a-z]+"), listed_only=True)
    assert rows("file, n") == [("7_left_69_F.png", 1), ("7_right_69_F.png", 2)]


def test_of_copies_that_fit_a_name_the_first_gets_the_row(put, draw, run, rows):
    options = {"file_pattern": re.compile(r"\d+_[a-z]+"), "listed_only": True}
    put("7_left_D.png", "7_left_H.png", content=draw("same"))
    assert "7_left_H.png" in run("name,n\n7_left,1\n", **options).report.listed[Finding.IMAGE_WITHOUT_ROW]
    assert rows("file, n") == [("7_left_D.png", 1)]
    put("7_left_H.png")
    with pytest.raises(CbidrError, match="may be"):
        run("name,n\n7_left,1\n", **options)


def test_real_findings(shared_data, run, rows):
    data = shared_data / "chest-xray"
    run(folder=data / "images", table=data / "findings.csv", concepts=["Finding Labels"], no_concept=NONE, link=True)
    found = rows("concepts")
    assert found.count([]) == (data / "findings.csv").read_text().count("No Finding")
    assert len({tag for tags in found for tag in tags}) == 14


def test_a_real_reading(shared_data, run, rows):
    data = shared_data / "breast-ultrasound"
    options = {"concepts": ["Margin", "Halo"], "no_concept": ["no", "not applicable"], "link": True}
    report = run(folder=data / "images", table=data / "cases.xlsx", **options).report
    margins = {
        f"margin=not circumscribed - {kind}" for kind in ("angular", "indistinct", "microlobulated", "spiculated")
    }
    assert {tag for tags in rows("concepts") for tag in tags} == margins | {"margin=circumscribed", "halo=yes"}
    assert report.counts[Finding.MERGED_SPELLING] >= 3


@pytest.fixture
def read(tmp_path):
    def read(text, warn=pytest.fail):
        (tmp_path / "names.csv").write_text(text)
        return [tuple(entry.values()) for entry in read_vocabulary(tmp_path / "names.csv", warn)]

    return read


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("CUI,Canonical name\nC0000001,Chest\n", None),
        ("concept\tconcept_name\nC0000001\tChest\n", None),
        ("c0000001\tChest\n", None),
        ("C0000001\tChest\tPart, or Organ\n", "Part, or Organ"),
        ('Names\n\nSemantic Type,Concept,CUI\n"Part, or Organ",Chest,C0000001\n,,\n', "Part, or Organ"),
    ],
)
def test_vocabularies(read, text, type):
    assert read(text) == [("C0000001", "Chest", type)]


def test_the_first_line_of_a_concept_holds(read):
    warnings = []
    assert read("concept,type\nMass,Finding\nMass,Disease\n", warnings.append) == [("Mass", None, "Finding")]
    assert "such as Mass" in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no vocabulary"),
        ("a,b,c\nC0000001,Finding,Mass\n", "no vocabulary"),
        ("cui,name\n", "no rows"),
        ("cui,name,type\nC0000001,Chest,Part, or Organ\n", "line 2 has more than 3"),
        ("cui,name\n1,a\n2,b\n3,c\n", "more than 2 concepts"),
    ],
)
def test_bad_vocabularies(read, monkeypatch, text, message):
    monkeypatch.setattr(vocabulary, "MAX_CONCEPTS", 2)
    with pytest.raises(CbidrError, match=message):
        read(text)
