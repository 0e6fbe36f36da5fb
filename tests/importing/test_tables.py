"""Reading tables, with no database."""

import datetime
import re
import zipfile

import openpyxl
import pytest

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.catalogue import scratch_database
from cbidr_sql.importing.tables import workbooks
from cbidr_sql.importing.tables.columns import ColumnReader, Conventions
from cbidr_sql.importing.tables.table import Table
from cbidr_sql.importing.tables.text import name_key, snake_case, unused_name

CLEAN = "file,size,site\na.png,1.5,côté gauche\nb.png,2.25,épaule\nc.png,3,côté gauche\n"
VALUES = {
    "file": ["a.png", "b.png", "c.png"],
    "size": [1.5, 2.25, 3],
    "site": ["côté gauche", "épaule", "côté gauche"],
}
JANUARY_2, JANUARY_31 = datetime.date(2024, 1, 2), datetime.date(2024, 1, 31)


def read(path, **options):
    with scratch_database() as scratch:
        table = Table(scratch, path, **options)
        columns = {i: ColumnReader(table, i, Conventions()).infer() for i, h in enumerate(table.headings) if h}
        return {
            snake_case(table.headings[i]): [column.value(cells[i]) for _, cells in table.lines()]
            for i, column in columns.items()
        }


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
            sheet["A2"].number_format = "0000"
        book.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return workbook


@pytest.fixture
def infer(saved):
    def infer(texts, other="x", **conventions):
        with scratch_database() as scratch:
            table = Table(scratch, saved("a\tb\n" + "".join(f"{text}\t{other}\n" for text in texts)))
            column = ColumnReader(table, 0, Conventions(**conventions)).infer()
            return column, [column.value(cells[0]) for _, cells in table.lines()]

    return infer


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
        CLEAN.replace(",", " , ").replace("\n", ",\n\n"),
        CLEAN.replace("file,size,site", "FILE ,Size,SITE").replace("3,côté gauche", "3,Co\u0302te\u0301  GAUCHE."),
        "Lesions of 2024\n\nExported,today\n" + CLEAN + ",,\n",
        CLEAN.replace("épaule", "épaule\0"),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, content):
    assert read(saved(content)) == VALUES


def test_an_accent_far_down_decides_the_encoding(saved):
    content = "file,site\n" + f"a.png,{'arm ' * 50}\n" * 2000 + "b.png,épaule\n"
    assert read(saved(content))["site"][-1] == "épaule"


@pytest.mark.parametrize("encoding", ["cp1251", "gbk"])
def test_a_guessed_encoding_is_told(saved, encoding):
    text = "file,sex\na.png,\nb.png,м\nc.png,ж\n"

    def warnings(content, **options):
        with scratch_database() as scratch:
            return Table(scratch, saved(content), **options).warnings

    (warning,) = warnings(text.encode(encoding))
    assert re.search("guessed as .*, so line 3 has .*--encoding", warning)
    assert warnings(text.encode(encoding), encoding=encoding) == warnings(text) == []
    assert read(saved(text.encode(encoding)), encoding=encoding)["sex"] == [None, "м", "ж"]


def test_merged_cells_count_for_each_of_their_lines(tmp_path):
    book = openpyxl.Workbook()
    lines = [["Lesions"], ["patient", "file", "age"], ["p1", "a", 50], [None, "b"], [None, "c"], ["p2", "d"]]
    for line in lines:
        book.active.append(line)
    for cells in ("A1:C1", "A3:A5", "C3:C4", "A6:A7"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "table.xlsx")
    assert read(tmp_path / "table.xlsx") == {
        "patient": ["p1", "p1", "p1", "p2"],
        "file": ["a", "b", "c", "d"],
        "age": [50, 50, None, None],
    }


def test_named_headings_find_the_header_under_a_wide_title(saved):
    assert read(saved("Image,Lesion,Lesion\n" + CLEAN), expected=["File"]) == VALUES


def test_a_workbook_gives_its_table_among_notes(workbook):
    rows = [["Id", "Seen", "Smokes"], [7, JANUARY_2, True], [1234, JANUARY_31, False, "a stray note"]]
    assert read(workbook(Notes=[["Read me"]], Data=rows)) == {
        "id": ["0007", "1234"],
        "seen": [JANUARY_2, JANUARY_31],
        "smokes": [True, False],
    }


def test_two_likely_sheets_need_a_choice(workbook):
    path = workbook(Left=[["file", "age"], ["a", 2]], Right=[["file", "age"], ["b", 3]])
    with pytest.raises(CbidrError, match=r"'Left', 'Right'.*--sheet"):
        read(path)
    assert read(path, sheet="right")["age"] == [3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("file,age\n", "no rows below its header"),
        ('file,note\na.png,"open\nb.png,x\n', "line 2.*quotation mark"),
        ("file,size\na.png,1\nb.png,1,5\nc.png,2\nd.png,2\n", "line 3 has 3 values under 2 headings"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save it as plain .xlsx"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "neither text nor"),
        ("a," * 1001 + "\n", "more than 1,000 columns"),
    ],
)
def test_an_unreadable_table_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(CbidrError, match=message):
        read(saved(content))


def test_a_workbook_is_measured_before_it_is_unpacked(workbook, monkeypatch):
    path = workbook(Data=[["file"], ["a"]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(3 << 20))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(CbidrError, match="1 MiB unpacked"):
        read(path)


@pytest.mark.parametrize(
    ("texts", "sql_type", "values"),
    [
        (["57", "NA", "not available", "UNK", "Not informed", "-", "#N/A"], "bigint", [57] + [None] * 6),
        (["3.0", "1e1", "\uff15", "not applicable"], "bigint", [3, 10, 5, None]),
        (["1,5", "1.234,5", "1,234"], "double precision", [1.5, 1234.5, 1.234]),
        (["1,234.5", "2,000", ".5"], "double precision", [1234.5, 2000, 0.5]),
        (["1.234", "2.500"], "double precision", [1.234, 2.5]),
        (["007", "12", "13"], "text", ["007", "12", "13"]),
        (["12345678901234567891", "2"], "text", ["12345678901234567891", "2"]),
        (["2", "3", "4a", "4b"], "text", ["2", "3", "4a", "4b"]),
        (["yes", "No", "TRUE", "1", "0", "unk"], "boolean", [True, False, True, True, False, None]),
        (["1", "0"], "boolean", [True, False]),
        (["N", "N"], "text", ["N", "N"]),
        (["no", "[masked]", "None", "not applicable"], "text", ["no", "[masked]", "None", "not applicable"]),
        (["+", "-", "++"], "text", ["+", "-", "++"]),
        (["Benign", "benign", "benign"], "text", ["benign"] * 3),
        (["skin retraction&palpable", "no"], "text[]", [["palpable", "skin retraction"], ["no"]]),
        (["a|B", "b | a", "NA"], "text[]", [["B", "a"], ["B", "a"], None]),
        (["itch, pain", "pain", "itch"], "text[]", [["itch", "pain"], ["pain"], ["itch"]]),
        (["head & neck", "H&E", "arm"], "text", ["head & neck", "H&E", "arm"]),
        (["Carcinoma, ductal", "Carcinoma, lobular"], "text", ["Carcinoma, ductal", "Carcinoma, lobular"]),
        (["2024-01-02", "2024/01/31"], "date", [JANUARY_2, JANUARY_31]),
        (["02.01.2024", "31.01.2024"], "date", [JANUARY_2, JANUARY_31]),
        (["1/2/24", "1/31/24"], "date", [JANUARY_2, JANUARY_31]),
        (["2 Jan 2024", "January 31, 2024"], "date", [JANUARY_2, JANUARY_31]),
        (["31-Jan-70"], "date", [datetime.date(1970, 1, 31)]),
        (["2024-01-02T10:30+01:00"], "timestamp without time zone", [datetime.datetime(2024, 1, 2, 9, 30)]),
    ],
)
def test_a_column_gets_the_type_of_its_values(infer, texts, sql_type, values):
    column, found = infer(texts)
    assert (column.sql_type, found, column.doubt) == (sql_type, values, None)


@pytest.mark.parametrize(
    ("texts", "other", "doubt", "conventions", "first"),
    [
        (["1,234", "2,500"], "x", "line 2.*'1,234'.*--decimal", {"decimal": "comma"}, 1.234),
        (["1.234", "2.500"], "0,5", "'1.234'.*--decimal", {"decimal": "comma"}, 1234),
        (["02/01/2024", "03/04/2024"], "x", "'02/01/2024'.*--dates", {"dates": "day-first"}, JANUARY_2),
        ([*"12345", *["sem dados"] * 9], "x", "'sem dados'", {"unknown": ["sem dados"]}, 1),
        (["41", "57", "[masked]"], "x", r"line 4.*'\[masked\]'.*--unknown", {"unknown": ["[Masked]"]}, 41),
    ],
)
def test_an_ambiguous_column_is_not_guessed(infer, texts, other, doubt, conventions, first):
    column, values = infer(texts, other)
    assert values == texts
    assert re.search(doubt, column.doubt)
    assert infer(texts, other, **conventions)[1][0] == first


def test_bare_digits_are_dates_only_under_such_a_heading(saved):
    columns = read(saved("Study date,BirthDate,Count\n45293,20240131,45293\n"))
    assert columns == {"study_date": [JANUARY_2], "birth_date": [JANUARY_31], "count": [45293]}


def test_column_names():
    headings = ["CaseID", "Follow-up #", "BIRADS", "Größe (mm)", "HPVStatus"]
    assert list(map(snake_case, headings)) == ["case_id", "follow_up", "birads", "größe_mm", "hpv_status"]
    assert name_key("PATIENTID") == name_key("Patient ID") == name_key("patient_id")
    assert unused_name("é" * 40, {"é" * 31}) == "é" * 30 + "_2"


def test_a_real_table_with_gaps(shared_data):
    columns = read(shared_data / "skin-lesions" / "metadata.csv")
    assert [columns["grew"].count(value) for value in (True, False, None)] == [925, 971, 402]
    assert set(columns["fitspatrick"]) == {None, 1, 2, 3, 4, 5, 6}
    assert columns["background_father"].count(None) == 818 + 95
