"""The command around the loading step. Describing is the worker's, and is not waited for here."""

import json

import pytest
from click.testing import CliRunner

from cbidr_sql.cli import cbidr, import_command
from cbidr_sql.errors import CbidrError
from cbidr_sql.sources.roots import allowed


@pytest.fixture
def cli(url, folder, monkeypatch):
    monkeypatch.setattr(import_command, "wait_for_descriptors", lambda *_: None)

    def cli(name, *options):
        arguments = ["import", name, str(folder), "--database", url, *map(str, options)]
        return CliRunner().invoke(cbidr, arguments, catch_exceptions=False)

    return cli


def test_the_summary_gives_types_codings_and_findings(put, cli, tmp_path):
    put(*(f"{n}.png" for n in range(41)))
    table = tmp_path / "cases.csv"
    lines = (f"{n},{20 + n},{['itch|pain', 'no'][n % 2]},{n % 3 == 0}\n" for n in range(40))
    table.write_text("Scan,Age,Signs,Sick\n" + "".join(lines))
    options = ["--table", table, "--file-column", "scan", "--label", "Sick", "--clinical", "Age, Signs"]
    summary = json.loads(cli("My cases", *options, "--format", "json").stdout)
    assert (summary["collection"], summary["rows"], summary["added"]) == ('"My cases"', 41, 41)
    columns = {column["column"]: column for column in summary["columns"]}
    assert (columns["age"]["type"], columns["age"]["known"], columns["sick"]["role"]) == (
        "bigint",
        40,
        "label",
    )
    assert "bins cut at" in columns["age"]["coding"]
    assert columns["signs"]["coding"] == "set, 3 values"
    assert summary["findings"] == {"image_without_row": {"count": 1, "items": ["40.png"]}}

    again = cli("My cases").stdout
    assert "0 added, 0 updated, 41 unchanged" in again
    assert "set, 3 values" in again


def test_long_lists_are_cut_and_names_stay_text(put, cli):
    put("a.png")
    put(*(f"[red]\x1b[2J{n}.txt" for n in range(12)), content=b"note")
    result = cli("cases", "--verbose")
    assert "and 2 more" in result.stdout
    assert result.stderr.count(r"[red]\x1b[2J") == 12
    assert "\x1b" not in result.output


def test_a_labelled_import_suggests_tuning(put, cli):
    put("benign/a.png")
    assert "cbidr tune" not in cli("My cases").output
    assert cli("My cases", "--label-from-folder").stdout.endswith("cbidr tune 'My cases'\n")
    for form in ("csv", "json"):
        result = cli("My cases", "--format", form)
        assert ("cbidr tune" in result.stdout, "cbidr tune" in result.stderr) == (False, True)


def test_link_allows_the_folder(put, cli, folder, client):
    put("benign/a.png")
    cli("cases", "--link", "--label-from-folder")
    assert allowed() == [folder]
    assert client.collections()[0]["label"] == "label"


def test_a_preset_takes_the_place_of_the_default_descriptor(put, cli, client):
    put("a.png")
    client.connection.execute(
        """insert into cbidr_engine.presets values ('plain', '{resnet50}', '{"descriptor": "resnet50"}')"""
    )

    def descriptors(*options):
        cli("cases", *options)
        return {row["descriptor"] for row in client.status("cases")}

    with pytest.raises(CbidrError, match=r"no preset 'plan'.*plain"):
        cli("cases", "--preset", "plan")
    assert client.connection.execute("select to_regclass('cases')").fetchone() == (None,)
    assert descriptors("--preset", "plain") == descriptors() == {"resnet50"}
    assert client.collections()[0]["descriptor"] == "resnet50"
    assert descriptors("--preset", "plain", "--descriptor", "mobilenetv2") == {"resnet50", "mobilenetv2"}


def test_concepts_are_attached_with_their_vocabulary(put, cli, client, tmp_path):
    put("a.png")
    (listed := tmp_path / "cuis.txt").write_text("a\t\tC0000001\n")
    (names := tmp_path / "names.csv").write_text("CUI,Name,Semantic type\nC0000001,Chest,Region\n")
    with pytest.raises(CbidrError, match="--vocabulary needs --concepts"):
        cli("cases", "--vocabulary", names)
    summary = json.loads(cli("cases", "--table", listed, "--format", "json").stdout)
    assert {column["role"]: column["column"] for column in summary["columns"]}["concepts"] == "concepts"
    cli("cases", "--vocabulary", names)
    stored = client.connection.execute("select concept, name, semantic_type from cbidr.vocabulary").fetchall()
    assert (stored, client.collections()[0]["concepts"]) == ([("C0000001", "Chest", "Region")], "concepts")


def test_a_region_needs_a_table(put, cli):
    put("a.png")
    with pytest.raises(CbidrError, match="--region needs --table"):
        cli("cases", "--region", "roi")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "a", "--label-from-folder"], "only one of"),
        (["--patient-pattern", "("], "not a regular expression"),
        (["--type", "age=float"], "write COLUMN="),
    ],
)
def test_options_that_cannot_work(put, cli, options, message):
    put("a.png")
    result = cli("cases", *options)
    assert result.exit_code == 2
    assert message in result.stderr
