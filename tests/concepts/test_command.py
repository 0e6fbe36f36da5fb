"""`cbidr concepts`, and the examples of its page."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from cbidr_sql.cli.concept_runs import run_lines
from cbidr_sql.client import Tag
from cbidr_sql.importing.tables.concept_lists import CONCEPT_LIST
from tests.support.commands import cbidr, cbidr_json, error_of
from tests.support.engine import one
from tests.support.pictures import create_cases, png
from tests.support.slow import SLOW

PAGE = Path(__file__).parents[2] / "docs" / "concepts.md"


def tags(*concepts):
    return [Tag(concept, 1, [], None, None, "vote", False) for concept in concepts]


def test_a_file_a_row_and_a_folder(client, db, url, tmp_path, monkeypatch):
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    create_cases(db, 12)
    db.execute("alter table cases add tags text[]")
    db.execute("update cases set tags = (array['{C1,C2}', '{C3}', '{}'])[id % 3 + 1]::text[]")
    client.attach("cases", concepts="tags")
    client.wait("cases")
    folder = tmp_path / "new"
    (folder / "deeper").mkdir(parents=True)
    for name, content in [("a.png", png(30)), ("deeper/b.png", png(31)), ("c.png", png(32)), ("notes.txt", b"text")]:
        (folder / name).write_bytes(content)
    (folder / "cut.png").write_bytes(png(33)[:400])
    (folder / "page.jpg").write_text("<html>Not found</html>")
    (folder / "empty.log").touch()

    found = cbidr_json("concepts", "cases", folder / "a.png", "-k", 3, "--sheet", tmp_path / "sheet.png")
    assert [(tag["concept"], {id % 3 for id in tag["ids"]}) for tag in found] == [("C1", {0}), ("C2", {0})]
    assert (tmp_path / "sheet.png").stat().st_size
    assert "--threshold 0" in cbidr("concepts", "cases", "--id", 2, "--method", "nearest").stderr
    run = cbidr("concepts", "cases", folder, "-k", 3, status=1)
    assert run.stdout == "a|C1;C2\nc|\nb|C3\n"
    assert sorted(re.findall(r"\w+\.(?:png|jpg|txt|log)", run.stderr)) == ["cut.png", "page.jpg"]
    assert one(db, "select count(*) from cases") == 12
    assert "--id does not go" in error_of("concepts", "cases", folder, "--id", 1, status=2)


def lines_of(found):
    return list(run_lines(found, pytest.fail))


def test_the_run_format_reads_back():
    lines = lines_of({"x/ROCO_1.jpg": tags("C0040405", "C0817096"), "v.nii.gz": tags("C0040405")})
    assert [cells for _, cells in CONCEPT_LIST.read("run", lines)][1:] == [
        ["ROCO_1", "C0040405;C0817096"],
        ["v", "C0040405"],
    ]
    assert lines_of({"x/a.png": [], "y/a.png": []}) == ["x/a.png|", "y/a.png|"]
    assert lines_of({"1.2.840.7": [], "a;b\u202fPM.PNG": []}) == ["1.2.840.7|", "a;b\u202fPM|"]
    many = [f"C{n}" for n in range(101)]
    assert lines_of({"a.png": tags(*many)}) == ["a|" + ";".join(many[:100])]


def test_an_image_that_the_run_format_cannot_hold_does_not_cost_the_others():
    found = {"a|b.png": [], "c.png": tags("x;y"), "d.png": tags("x\ny"), "e.png": tags("x")}
    failed = []
    assert list(run_lines(found, failed.append)) == ["e|x"]
    assert [cause.partition(":")[0] for cause in failed] == ["a|b.png", "c.png", "d.png"]


@SLOW
def test_the_examples_of_the_manual(url, server, shared_data, monkeypatch):
    monkeypatch.chdir(shared_data)
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    monkeypatch.setenv("PATH", str(server.programs), prepend=":")
    text = PAGE.read_text().partition("## train")[0]
    for language, block in re.findall(r"^```(sh|sql|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "sql":
            assert cbidr("psql", "-X", "-v", "ON_ERROR_STOP=1", input=block).stdout
        elif language == "python":
            assert subprocess.check_output([sys.executable, "-c", block])
        else:
            for line in block.replace("\\\n", "").splitlines():
                assert cbidr(*shlex.split(line, comments=True)[1:]).stdout
