"""The order of a series."""

from io import BytesIO
from itertools import groupby

import pydicom
import pytest


@pytest.fixture
def put_slice(put, shared_data):
    """A sagittal slice, whose normal points along -x. Its other numbers mislead."""
    dataset = pydicom.dcmread(shared_data / "lung-ct" / "dx-a0001" / "1-17.dcm")

    def put_slice(name, series, position):
        dataset.SeriesInstanceUID, dataset.ImageOrientationPatient = series, [0, 1, 0, 0, 0, -1]
        dataset.ImagePositionPatient, dataset.SliceLocation = [-position, 0, -position], -position
        dataset.save_as(file := BytesIO())
        put(name, content=file.getvalue())

    return put_slice


def test_ids_and_numbers_follow_the_position(put, put_slice, run, rows, folder):
    for name, series, position in [("a", "1.9", 5), ("b", "1.2", 7), ("c", "1.9", -3), ("d", "1.2", 1)]:
        put_slice(name, series, position)
    put("e.png")
    run()
    columns = "file, slice_position, slice_number"
    assert rows(columns) == [("c", -3, 1), ("a", 5, 2), ("d", 1, 1), ("b", 7, 2), ("e.png", None, None)]
    versions = rows("xmin::text")
    run()
    assert rows("xmin::text") == versions

    (folder / "c").unlink()
    put_slice("f", "1.9", 0)
    run()
    assert rows("file, slice_number") == [("c", 1), ("a", 3), ("d", 1), ("b", 2), ("e.png", None), ("f", 2)]


def test_the_lung_preset_takes_the_series_from_the_header(put_slice, run, rows, client):
    client.connection.execute("insert into cbidr_engine.presets values ('lung-ct', '{}', '{}') on conflict do nothing")
    put_slice("a", "1.9", 5)
    assert run("file,series,slice number\na,3,40\n", preset="lung-ct").roles["series"] == "series"
    assert rows("series, source_series, slice_number, source_slice_number") == [("1.9", 3, 1, 40)]


def test_real_series(shared_data, run, rows):
    run(folder=shared_data / "lung-ct", link=True)
    found = [row for row in rows("series, slice_number, slice_position") if row[0]]
    scans = [list(scan) for _, scan in groupby(found, key=lambda row: row[0])]
    assert len(scans) == 5
    for scan in scans:
        assert [row[1] for row in scan] == list(range(1, len(scan) + 1))
        assert scan == sorted(scan, key=lambda row: row[2])
