"""The commands, on a named server."""

import csv
import io
import os
import subprocess
import sys

import pytest
from PIL import Image

from cbidr_sql import drawn_cases
from cbidr_sql.cli.names import collection_named
from cbidr_sql.cli.query import FIRST_ROWS, clinical_values
from tests.images.samples import GREY, dicom
from tests.support.commands import cbidr, cbidr_json, error_of, stop_started_workers
from tests.support.engine import one


@pytest.fixture(autouse=True)
def _named(url, monkeypatch):
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)


def test_breast_ultrasound_from_import_to_sql(shared_data, client, tmp_path):
    data = shared_data / "breast-ultrasound"
    cbidr(
        "import", "breast", data / "images", "--table", data / "cases.csv", "--file-column", "Image_filename",
        "--label", "Classification", "--clinical", "Age,Tissue_composition,Signs,Symptoms",
    )  # fmt: skip
    assert [(row["described"], row["failed"]) for row in cbidr_json("status")] == [(256, 0)]
    best = cbidr_json(
        "search",
        "breast",
        data / "images/case001.png",
        "--clinical",
        "age=57",
        "--sheet",
        tmp_path / "hits.png",
    )[0]
    assert (best["file"], best["label"], best["score"]) == ("case001.png", "benign", 1)
    assert Image.open(tmp_path / "hits.png").width > 1000
    typed = ["--clinical", "SIGNS=Palpable & skin retraction", "--clinical", "Age=not available"]
    assert cbidr_json("search", "breast", *typed)[0]["terms"] == {"signs": 0}
    ids = cbidr("psql", "-Atc", "select id from cbidr.search('breast', like_id => 42)").stdout.split()
    assert [int(id) for id in ids] == [row.id for row in client.search("breast", like_id=42)]
    assert [int(id) for id in ids] == [row["id"] for row in cbidr_json("search", "breast", "--id", 42)]


def test_real_dicom_files_fail_alone_and_frames_are_found(shared_data, tmp_path):
    for name in ("lung-ct/lidc-0001/1-084.dcm", "lung-ct/dx-a0001/1-20.dcm", "dicom/emri_small.dcm"):
        (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "scans" / name).write_bytes((shared_data / name).read_bytes())
    assert "1-084.dcm" in cbidr("import", "scans", tmp_path / "scans").stdout
    assert [(row["described"], row["failed"]) for row in cbidr_json("retry", "scans")] == [(11, 1)]
    assert "cut short" in cbidr_json("status", "--failures")[0]["cause"]
    recoded = shared_data / "dicom/emri_small_RLE.dcm"
    assert "searching by frame 5" in cbidr("search", "scans", recoded).stderr
    best = [cbidr_json("search", "scans", recoded, "--frame", frame)[0] for frame in (2, 3)]
    assert (best[1]["id"] - best[0]["id"], best[0]["image_distance"], best[1]["image_distance"]) == (1, 0, 0)


@pytest.fixture
def drawn(tmp_path):
    drawn_cases.write(tmp_path, count=12)
    cbidr(
        "import",
        "Drawn cases",
        tmp_path / "images",
        "--table",
        tmp_path / "cases.csv",
        "--label",
        "Finding",
        "--clinical",
        "Age,Smoker",
        "--link",
    )
    return tmp_path


def test_options_and_formats(drawn, db):
    search = ["search", "Drawn cases"]
    rows = cbidr_json(
        *search,
        "--id",
        1,
        "-k",
        2,
        "--weights",
        "3,1",
        "--among",
        "2,3,4",
        "--filter",
        '{"finding": {"ne": "cyst"}}',
    )
    assert ({row["id"] for row in rows}, rows[0]["weights"]) == ({2, 3}, [0.75, 0.25])
    whole = cbidr_json(*search, drawn / "images/drawn-003.png", "--region", "0,0,256,256", "--sheet", drawn / "s.png")[
        0
    ]
    part = cbidr_json(*search, drawn / "images/drawn-003.png", "--region", "128,128,60")[0]
    assert (whole["id"], whole["image_distance"], part["image_distance"] > 0.1) == (3, 0, True)
    db.execute("""update "Drawn cases" set finding = '=cmd()' || chr(27) || '[2J'""")
    table = csv.DictReader(io.StringIO(cbidr(*search, "--id", 1, "--format", "csv").stdout))
    assert {row["label"][:7] for row in table} == {"'=cmd()"}
    assert "=cmd()\\x1b[2J" in cbidr(*search, "--id", 1).stdout


def test_errors_are_one_line(drawn):
    search = ["search", "Drawn cases"]
    assert '"nowhere" does not exist' in error_of("search", "nowhere", "--id", 1)
    assert "no row with id = 99" in error_of(*search, "--id", 99)
    assert 'attribute "height". Choose from age, smoker' in error_of(*search, "--id", 1, "--clinical", "height=2")
    assert "{-1,2}" in error_of(*search, "--id", 1, "--weights", "-1,2")
    assert "cases.csv" in error_of(*search, drawn / "cases.csv")
    assert "KEY=VALUE" in error_of(*search, "--clinical", "age", status=2)
    assert "connection" in error_of("status", "--database", f"host={drawn}")


def test_a_plain_file_is_opened_by_the_worker_alone_unless_it_is_broken(drawn):
    (drawn / "scan.dcm").write_bytes(dicom(GREY))
    for file in (drawn / "scan.dcm", drawn / "images/drawn-003.png"):
        found = cbidr("search", "Drawn cases", file, "--no-exact", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        loaded = {line.split()[-1] for line in found.stderr.splitlines()}
        assert loaded & {"psycopg", "numpy", "pydicom", "PIL"} == {"psycopg"}
    assert found.stdout.splitlines()[2].split()[2] == "drawn-003.png"
    (drawn / "cut.dcm").write_bytes(dicom(GREY)[:-10])
    assert "cut.dcm: the DICOM file is cut short" in error_of("search", "Drawn cases", drawn / "cut.dcm")


def test_categories_that_only_late_rows_have(db, client):
    db.execute("create table cases (id int primary key, v vector(1), site text, signs text[], smoker boolean)")
    early = "insert into cases select n, '[1]', 'Arm', '{itch}', n %% 2 = 0 from generate_series(1, %s) n"
    db.execute(early, [FIRST_ROWS])
    db.execute("insert into cases values (0, '[1]', 'arm', '{H&E}'), (-1, '[1]', 'Leg', '{Pain}')")
    client.attach("cases", embedding="v", clinical=["site", "signs", "smoker"])
    for typed, meant in [
        ("site=Arm", "Arm"), ("site=arm", "arm"), ("site=LEG", "Leg"), ("smoker=yes", "yes"), ("smoker=NA", None),
        ("signs=itch", ["itch"]), ("signs=H&E", ["H&E"]), ("signs=itch|pain", ["itch", "Pain"]),
    ]:  # fmt: skip
        assert list(clinical_values(client, collection_named(client, "cases"), [typed]).values()) == [meant]


def test_missing_weights_stop_the_wait_and_lose_nothing(db, tmp_path, monkeypatch):
    drawn_cases.write(tmp_path, count=3)
    monkeypatch.setenv("CBIDR_WEIGHTS", str(tmp_path))
    assert "safetensors are missing" in error_of("import", "drawn", tmp_path / "images")
    monkeypatch.delenv("CBIDR_WEIGHTS")
    stop_started_workers()
    cbidr("worker", "--drain")
    assert one(db, "select described from cbidr.status") == 3


def test_the_client_never_loads_torch_and_help_loads_next_to_nothing():
    def loaded(code):
        return set(
            subprocess.check_output(
                [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
            ).split()
        )

    assert not loaded("from cbidr_sql.cli import cbidr; cbidr(['--help'], standalone_mode=False)") & {
        "psycopg",
        "numpy",
    }
    assert "numpy" not in loaded("from cbidr_sql.cli import concepts, diagnose, search, status")
    assert not loaded("import cbidr_sql.cli.search, cbidr_sql.cli.import_command") & {
        "torch",
        "onnxruntime",
        "alembic",
    }
