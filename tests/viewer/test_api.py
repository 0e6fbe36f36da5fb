"""The API gives what SQL gives, and the real pixel values."""

import base64
import csv
import io
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import psycopg
import pydicom
import pytest

from cbidr_sql.images.decoding import decode
from cbidr_sql.viewer import rendering
from cbidr_sql.viewer.decoders import PROCESSES
from cbidr_sql.viewer.sessions import CONNECTIONS
from cbidr_sql.viewer.stripping import stripped
from tests.images.samples import dicom
from tests.support.engine import build_index, drain, one, until
from tests.support.pictures import png
from tests.support.world import World
from tests.viewer.serving import BIG_KEY, ODD_NAME, ct_slice

CASES = {"collection": "cases"}


def search(api, **question):
    return api.post("search", json=CASES | question).raise_for_status().json()


def ids(answer):
    return [result["match"]["id"] for result in answer["results"]]


def upload(api, collection, data):
    about = {"collection": collection}
    number = api.post("uploads", params=about, content=data).raise_for_status().json()
    while (described := api.get(f"uploads/{number}/described", params=about)).json().get("done") is False:
        pass
    return number, api.get(f"uploads/{number}", params=about), described


def values_of(values):
    return np.frombuffer(base64.b64decode(values["data"]), values["type"])


def test_the_shown_sql_gives_the_results(api, client):
    arguments = {
        "like_id": 4, "weights": [0.8, 0.2], "k": 7, "distance": "canberra", "relevant": [7], "irrelevant": [8],
        "clinical": {"age": 55, "signs": ["it's \\ 100%s"]}, "filter": {"remark": {"ne": "'; drop table cases; --"}},
    }  # fmt: skip
    answer = search(api, **arguments)
    expected = client.search("cases", **arguments)
    assert [result["match"] for result in answer["results"]] == [vars(match) for match in expected]
    assert [row[1] for row in client.connection.execute(answer["sql"])] == ids(answer)
    assert len(expected) == 7


def test_range_and_diverse_pick_the_cases_and_change_no_score(api, client):
    scores = {match.id: match.score for match in client.search("cases", like_id=4, k=100)}
    radius = client.knn("cases", like_id=4, k=5)[-1].distance
    for answer, picked in [
        (search(api, like_id=4, mode="range", radius=radius), client.within("cases", radius, like_id=4)),
        (search(api, like_id=4, mode="diverse", k=3), client.diverse("cases", like_id=4, k=3)),
    ]:
        assert ids(answer) == [id for id in scores if id in {row.id for row in picked}] != []
        assert all(result["match"]["score"] == scores[result["match"]["id"]] for result in answer["results"])


def test_half_a_term_is_unknown_only_if_the_value_is(api):
    found = {r["match"]["id"]: r for r in search(api, like_id=5, k=30)["results"]}  # 35 years, no smoker, pain
    assert found[1]["agreement"] == {"age": "match", "smoker": "match", "signs": "differs"}
    assert found[3]["agreement"] == {"age": "match", "smoker": "unknown", "signs": "unknown"}
    assert found[10]["agreement"] == {"age": "differs", "smoker": "differs", "signs": "match"}
    assert found[10]["match"]["terms"]["age"] == found[1]["match"]["terms"]["signs"] == 0.5


@pytest.mark.parametrize("indexed", [False, True])
def test_the_ideal_point_is_the_corner_of_all_alternatives(url, indexed):
    with psycopg.connect(url, autocommit=True) as db:
        world = World(db, seed=3).create(300)
        drain(url)
        if indexed:
            build_index(url)
        for id in db.execute("select id from cbidr.cases_descriptors order by id limit 4").fetchall():
            matches = world.client.search("cases", like_id=id[0], k=1000)
            both = np.array([[match.image_distance, match.clinical_distance] for match in matches])
            corners = db.execute("select * from cbidr.ideal('cases', like_id => %s)", id).fetchone()
            assert corners == pytest.approx([*both.min(axis=0), *both.max(axis=0)], rel=1e-5)


def test_no_exported_cell_is_a_formula(api):
    text = api.post("search.csv", json=CASES | {"like_id": 4}).content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [int(row["id"]) for row in rows] == ids(search(api, like_id=4))
    assert {row["remark"] for row in rows} == {"'=1+1"}
    assert "image" not in rows[0]


def test_a_dicom_header_fills_the_form_in_the_collections_spelling(api):
    number, look, _ = upload(api, "scans", ct_slice(5, PatientAge="061Y", PatientSex="F", PatientName="Doe"))
    assert look.json()["clinical"] == {"age": 61, "sex": "female"}
    assert ids(search(api, collection="scans", like_upload=number, k=1)) == [5]


def test_a_bad_file_is_refused_with_its_cause(api):
    _, look, described = upload(api, "cases", png(1)[:300])
    assert (look.status_code, described.status_code) == (400, 400)
    assert "cut short" in look.json()["message"]
    assert api.get("picture", params=CASES | {"id": 30}).status_code == 400


@pytest.mark.parametrize(
    ("question", "status", "naming"),
    [
        ({"like_id": 999}, 404, "999"),
        ({"like_id": 30}, 409, "could not be described"),
        ({"like_id": 10**30}, 400, "does not exist"),
        ({"like_id": 1, "k": 201}, 422, "k"),
        ({"like_id": 1, "mode": "range"}, 400, "radius"),
        ({"like_id": 1, "filter": {"nothing": 1}}, 400, "nothing"),
        ({"like_id": 1, "descriptor": "a\0"}, 400, "NUL"),
        ({"like_id": 1, "collection": "pg_class"}, 400, "not attached"),
        ({"like_id": 1, "collection": "absent"}, 404, "absent"),
    ],
)
def test_a_wrong_question_is_explained(api, question, status, naming):
    response = api.post("search", json=CASES | question)
    assert (response.status_code, naming in response.json()["message"]) == (status, True), response.text


def test_a_series_is_in_order_of_position(api):
    assert api.get("series", params={"collection": "scans", "id": 5}).json() == [7, 6, 5, 4]


def test_a_mask_becomes_an_outline(api):
    (outline,) = api.get("picture", params={"collection": ODD_NAME, "id": BIG_KEY}).json()["regions"]
    corners = np.array(outline.split(","), float).reshape(-1, 2)
    assert (corners.min(axis=0).tolist(), corners.max(axis=0).tolist()) == ([100.5, 20.5], [179.5, 59.5])


def test_linked_files_are_read_only_under_the_allowed_folders(api, db, client, folder, tmp_path):
    volume = dicom(np.stack([np.full((8, 8), 100 * n, np.uint16) for n in (1, 2, 3)]))
    for place in (folder, tmp_path):
        (place / "volume.dcm").write_bytes(volume)
    db.execute("create table linked (id int primary key, image text)")
    db.execute("insert into linked values (1, %s), (2, %s)", [str(p / "volume.dcm") for p in (folder, tmp_path)])
    client.attach("linked", descriptors=["histogram"])
    try:
        inside, outside = ({"collection": "linked", "id": id} for id in (1, 2))
        third = api.get("picture", params=inside | {"frame": 3, "full": True}).json()
        assert (third["frames"], set(values_of(third["values"]))) == (3, {300})
        part = api.post("uploads/part", params=inside, json={"region": "0,0,4,4", "frame": 1}).json()
        stored = db.execute("select image, frame, region from cbidr_engine.uploads where id = %s", [part]).fetchone()
        assert (decode(stored[0], 3).values.max(), *stored[1:]) == (300, 1, "0,0,4,4")
        (folder / "volume.dcm").write_text("a table of names")
        assert "is not a DICOM" in api.post("uploads/part", params=inside, json={}).json()["message"]
        assert "outside the folders" in api.get("picture", params=outside).json()["message"]
        assert "outside the folders" in api.post("uploads/part", params=outside, json={}).json()["message"]
        assert api.get("case", params=inside).json()["values"] == {"id": 1}
    finally:
        client.detach("linked")


def test_real_ct_keeps_its_hounsfield_units_and_its_window(shared_data):
    file = sorted((shared_data / "lung-ct" / "dx-a0001").iterdir())[20]
    dataset = pydicom.dcmread(file)
    values = rendering.render(decode(file.read_bytes()), region=None, full=True).values
    expected = dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)
    assert np.array_equal(values_of(vars(values)), expected.ravel())
    width, centre = (np.ravel(value)[0] for value in (dataset.WindowWidth, dataset.WindowCenter))
    assert (values.black, values.white) == pytest.approx((centre - width / 2, centre + width / 2), abs=1.5)


def test_an_inverted_image_has_black_above_white_and_a_huge_one_is_thinned(monkeypatch):
    stored = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    picture = decode(dicom(stored, "MONOCHROME1", WindowCenter=2000, WindowWidth=1000))
    monkeypatch.setattr(rendering, "MAX_PIXELS", 2000)
    shown = rendering.render(picture, region=None, full=True)
    assert (shown.values.black, shown.values.white) == pytest.approx((2500, 1500), abs=2)
    assert (shown.width, values_of(vars(shown.values)).tolist()) == (64, stored[::2, ::2].ravel().tolist())


def test_stuck_or_dead_decoders_stop_no_search(api, viewer):
    def picture(id):
        return api.get("picture", params=CASES | {"id": id}).status_code

    assert picture(1) == 200
    decoders = [child for child in psutil.Process(viewer.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    assert 0 < len(decoders) <= PROCESSES
    for decoder in decoders:
        decoder.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        try:
            stuck = threads.submit(picture, 2)
            assert len(ids(search(api, like_id=4))) == 10
            assert not stuck.done()
        finally:
            for decoder in decoders:
                decoder.kill()
        assert stuck.result() == 200


def test_a_search_waits_for_no_other_request(api, db, stocked_url):
    waiting = "select count(*) from pg_locks where relation = 'cbidr_engine.readings'::regclass and not granted"
    with ThreadPoolExecutor(CONNECTIONS) as threads, psycopg.connect(stocked_url) as locker:
        locker.execute("lock cbidr_engine.readings")
        slow = [threads.submit(api.get, "notes", params=CASES | {"id": 1}) for _ in range(CONNECTIONS)]
        until(lambda: one(db, waiting) == CONNECTIONS)
        assert len(ids(search(api, like_id=4))) == 10
    assert {request.result().status_code for request in slow} == {200}


def test_the_wait_for_a_postponed_upload_ends_and_says_why(api, db):
    with db.transaction():
        number = one(db, "select cbidr_engine.submit_upload('cases', %b, null, null, null)", png(1))
        db.execute("update cbidr_engine.jobs set not_before = 'infinity', message = 'no disk' where id = %s", [number])
    answer = api.get(f"uploads/{number}/described", params=CASES).json()
    db.execute("select cbidr.cancel('cases', %s)", [number])
    assert answer == {"done": False, "problem": "no disk", "lesion": None}


@pytest.mark.parametrize(
    "name",
    ["CT_small", "MR_small_implicit", "MR_small_bigendian", "MR_small_RLE", "image_dfl", "rtdose", "examples_palette"],
)
def test_a_stripped_file_names_nobody_and_decodes_alike(name):
    file = Path(pydicom.__file__).parent / "data" / "test_files" / f"{name}.dcm"
    bare = stripped(file.read_bytes())
    before, after = decode(file.read_bytes()), decode(bare)
    assert np.array_equal(before.display, after.display)
    assert np.array_equal(before.values, after.values)
    assert (before.units, before.spacing, before.frames) == (after.units, after.spacing, after.frames)
    left = list(pydicom.dcmread(io.BytesIO(bare)).iterall())
    assert [
        e
        for e in left
        if e.is_private or e.tag.group == 0x10 or e.VR in ("PN", "DA") or ("Instance" in e.keyword and e.VR == "UI")
    ] == []


def test_openapi_describes_the_api(api, viewer, db):
    described = api.get("openapi.json").json()
    assert described["paths"]["/api/search"]["post"]["security"]
    question = set(described["components"]["schemas"]["Question"]["properties"]) - {"mode", "radius"}
    assert question <= set(one(db, "select proargnames from pg_proc where oid = 'cbidr.search'::regproc"))
    assert api.get(f"{viewer.origin}/docs").status_code == 404
