"""mini-MIAS's Info.txt."""

import re
import shutil
from collections import Counter
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cbidr_sql.errors import CbidrError
from cbidr_sql.images.decoding import decode
from cbidr_sql.images.regions import crop
from cbidr_sql.importing.report import Finding

INFO = """A few words; on "the columns", and more.
=====
REFNUM BG CLASS SEVERITY X Y RADIUS
mdb001 G CIRC B 100 1000 9
mdb002 D NORM
mdb003 F MISC B 10 20 50
mdb003 F SPIC M 30 40 7
mdb003 F SPIC M 50 60 8
mdb004 D CALC M *NOTE 3*
mdb005 F CIRC B
mdb006 F NORM

3) The last word.
"""
ROWS = [
    (1, "fatty-glandular", "circumscribed mass", "benign", "<(100,24),9>", ["<(100,24),9>"]),
    (1, "dense-glandular", "normal", "normal", None, None),
    (2, "fatty", "spiculated mass", "malignant", "<(50,964),8>", ["<(10,1004),50>", "<(30,984),7>", "<(50,964),8>"]),
    (2, "dense-glandular", "calcification", "malignant", None, None),
    (3, "fatty", "circumscribed mass", "benign", None, None),
]
COLUMNS = "patient, tissue, abnormality, severity, lesion, lesions"


@pytest.fixture
def films(put):
    Image.new("L", (1024, 1024)).save(file := BytesIO(), "PNG")
    put(*(f"mdb00{number}.png" for number in range(1, 6)), content=file.getvalue())


@pytest.mark.parametrize(
    "text",
    [INFO, INFO.replace(" ", "\t"), INFO.replace("\n", " \r\n "), "\ufeff" + INFO.lower(), INFO + INFO],
    ids=["plain", "tabs", "padded", "lower", "twice"],
)
def test_an_image_is_one_row(films, run, rows, text):
    loaded = run(text)
    assert rows(COLUMNS) == ROWS
    assert loaded.roles == {"key": "id", "image": "image", "label": "severity", "patient": "patient"}
    assert loaded.report.listed == {Finding.ROW_WITHOUT_IMAGE: ["line 11: mdb006"]}
    assert not loaded.report.warnings
    assert run(text).report.rows == {"unchanged": 5}


@pytest.mark.parametrize("place", ["images", "images/notes", ".", "zip"])
def test_info_is_found(films, run, rows, folder, tmp_path, place):
    home = folder if place == "zip" else tmp_path / place
    home.mkdir(exist_ok=True)
    (home / "Info.txt").write_text(INFO)
    if place == "zip":
        folder = tmp_path / shutil.make_archive(tmp_path / "mias", "zip", folder)
    assert run(folder=folder, region=["lesion"]).report.counts[Finding.FOUND_TABLE] == 1
    assert rows("region") == [row[4] for row in ROWS]


def test_info_is_not_forced_on_other_images_or_tables(films, put, run, rows, folder, tmp_path):
    (tmp_path / "Info.txt").write_text(INFO)
    run("file,severity\nmdb001,mine\n")
    run()
    assert rows("severity") == ["mine", None, None, None, None]
    put("other/a.png")
    assert not run(name="other", folder=folder / "other").report.listed


def test_the_users_roles_come_first(films, run, rows, client):
    roles = run(INFO, label="abnormality", patient_pattern=re.compile(r"\d+"), clinical=["tissue"]).roles
    assert (roles["label"], roles["clinical"], rows("patient")[1]) == ("abnormality", ["tissue"], "002")
    client.attach("cases", **roles, descriptors=[])
    assert run(INFO).roles.keys() == {"key", "image"}


@pytest.mark.parametrize("line", ["mdb006 F CIRC B 10 20", "mdb006 X NORM", "mdb006 F CIRC B 1815 1116 790"])
def test_a_bad_line_stops_the_import(films, run, line):
    with pytest.raises(CbidrError, match=f"line 11: '{line}' is not"):
        run(INFO.replace("mdb006 F NORM", line))


def test_lesions_do_not_fit_resized_images(put, run):
    put("mdb001.png")
    assert "mdb001.png is 16 x 16 pixels" in run(INFO).report.warnings[0]
    with pytest.raises(CbidrError, match="leave out --region"):
        run(INFO, region=["lesion"])


def test_real_masses_are_brighter_than_their_mirror_places(shared_data, run, rows):
    run(folder=shared_data / "mammograms" / "images", link=True)
    found = rows("*")
    assert Counter(row["severity"] == "normal" for row in found) == {False: 111, True: 21}
    assert all((row["lesion"] is None) == (row["severity"] == "normal") for row in found)
    gains = []
    for row in [row for row in found if row["abnormality"] == "circumscribed mass"][:12]:
        picture = decode(Path(row["image"]).read_bytes())
        x, y, radius = map(int, re.findall(r"\d+", row["lesion"]))
        here, mirrored = (crop(picture, f"{x},{at},{radius}").values.mean() for at in (y, 1024 - y))
        gains.append(here - mirrored)
    assert np.mean(gains) > 20
