"""Folders and zips, with no table."""

import os
import re
import zipfile

import nibabel
import numpy as np
import pytest

from cbidr_sql.errors import CbidrError
from cbidr_sql.images.frames import split_frames
from cbidr_sql.importing import folders
from cbidr_sql.importing.plan import PARENT_FOLDER
from cbidr_sql.importing.report import Finding


def test_a_folder_as_it_comes(put, run, rows, folder, draw):
    put("b/Été 1.PNG", "a/no extension", "a/1_mask.png", ".hidden.png", ".git/2.png")
    put("report.pdf", content=b"%PDF-1.4")
    put("empty.png", content=b"")
    put(os.fsdecode(b"caf\xe9.png"), content=draw("x"))
    os.mkfifo(folder / "pipe")
    (folder / "a" / "up").symlink_to(folder)
    (folder / "dangling.png").symlink_to("nowhere")
    report = run().report
    assert rows("file, image") == [
        ("a/no extension", draw("a/no extension")),
        ("b/Été 1.PNG", draw("b/Été 1.PNG")),
        ("empty.png", b""),
    ]
    assert sorted(report.listed[Finding.NOT_AN_IMAGE]) == ["pipe", "report.pdf"]
    assert report.listed[Finding.BROKEN] == ["empty.png: the file is empty"]
    assert report.listed[Finding.MASK] == ["a/1_mask.png"]
    assert report.counts[Finding.UNREADABLE] == 2


def test_a_zip_is_a_folder_and_a_damaged_member_fails_alone(run, rows, tmp_path, draw):
    path = tmp_path / "cases.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("set/é.png", "set/bad.png", "__MACOSX/set/._é.png"):
            archive.writestr(name, draw(name))
    path.write_bytes(path.read_bytes().replace(draw("set/bad.png")[50:60], bytes(10)))
    report = run(folder=path).report
    assert rows("file, image") == [("set/é.png", draw("set/é.png"))]
    assert "CRC" in report.listed[Finding.UNREADABLE][0]
    with pytest.raises(CbidrError, match="--link needs a folder"):
        run(folder=path, link=True, name="linked")


def test_a_zip_bomb_is_refused(run, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(4 << 20))
    monkeypatch.setattr(folders, "ZIP_ALLOWANCE", 1 << 20)
    with pytest.raises(CbidrError, match="over 100 times its size"):
        run(folder=tmp_path / "bomb.zip")


def test_label_and_patient_from_the_path(put, run, rows):
    put("test/Benign/007_left.png", "train/benign/007_right.png", "train/cancer/other.png")
    loaded = run(label_pattern=PARENT_FOLDER, patient_pattern=re.compile(r"^(\d+)_"))
    assert rows("label, patient") == [("Benign", "007"), ("Benign", "007"), ("cancer", None)]
    assert loaded.report.listed[Finding.PATTERN_MISS] == ["train/cancer/other.png"]
    assert (loaded.roles["label"], loaded.roles["patient"]) == ("label", "patient")
    with pytest.raises(CbidrError, match="no file gets a patient"):
        run(patient_pattern=re.compile("PAT"))


def test_each_frame_is_a_row(put, run, rows, draw, folder):
    put("stack.tif", content=draw("1", "2", "3", format="TIFF"))
    loaded = run()
    with (folder / "stack.tif").open("rb") as file:
        assert rows("frame, image") == list(enumerate(split_frames(file), 1))
    assert "frame" not in loaded.roles
    assert loaded.roles["series"] == "series"

    put("stack.tif", content=draw("1", "4", format="TIFF"))
    assert run().report.rows == {"updated": 2, "removed": 1}
    assert rows("id, frame") == [(1, 1), (2, 2)]

    assert run(name="linked", link=True).roles["frame"] == "frame"
    assert rows("frame, image", "linked") == [(n, str(folder / "stack.tif")) for n in (1, 2)]


@pytest.mark.parametrize("link", [False, True])
def test_each_slice_has_its_own_position(run, rows, folder, link):
    folder.mkdir()
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 3), np.int16), np.diag([1, 1, 2.5, 1])), folder / "ct.nii.gz")
    assert run(link=link).report.listed.get(Finding.SLOW_LINK) == (["ct.nii.gz"] if link else None)
    assert rows("slice_position") == [0, 2.5, 5]


def test_a_volume_cut_short_leaves_no_frames_behind(put, run, rows, folder):
    put("a.png", "z.png")
    volume = np.random.default_rng(0).integers(0, 999, (64, 64, 8), np.int16)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), folder / "head.nii.gz")
    put("head.nii.gz", content=(folder / "head.nii.gz").read_bytes()[:-9000])
    assert run().report.counts[Finding.BROKEN] == 1
    assert rows("file, frame") == [("a.png", None), ("head.nii.gz", None), ("z.png", None)]
    assert run().report.rows == {"unchanged": 3}


def test_a_folder_without_images_makes_no_table(put, run, client):
    put("notes.txt", content=b"hello")
    with pytest.raises(CbidrError, match="no images"):
        run()
    assert client.connection.execute("select to_regclass('cases')").fetchone() == (None,)


def test_dicom_headers_fill_columns(shared_data, run, rows):
    loaded = run(folder=shared_data / "lung-ct", clinical=["Age", "sex"], link=True)
    found = rows("*")
    assert len(found) == 218
    sound = [row for row in found if row["patient"]]
    assert len(sound) >= 217
    assert len({row["patient"] for row in sound}) == len({row["series"] for row in sound}) == 5
    assert all(row["modality"] == "CT" and row["slice_position"] is not None for row in sound)
    assert all(row["tags"] and "PatientName" not in row["tags"] for row in sound)
    assert loaded.roles.items() >= {"patient": "patient", "series": "series"}.items()
    assert loaded.roles["clinical"] == ["age", "sex"]
