"""The association, the OS-ELM and auto, through real workers."""

import json

import cv2
import numpy as np
import psycopg
import pytest
from sklearn.metrics import normalized_mutual_info_score

from extractor_worker import meta_learner
from extractor_worker.engine import Engine
from extractor_worker.jobs.upkeep import fold
from extractor_worker.learning import elm
from extractor_worker.material import Material
from tests.support.engine import drain, one, refused, work
from tests.support.labelled import finished
from tests.support.reference import DISTANCES

COMPARED = ["cityblock", "chebyshev", "canberra", "jeffrey"]


def insert(db, patients, labels="abc", seed=0):
    """Two near-twins a patient. The label shows in quiet dimensions, which only Canberra hears beside the loud ones."""
    random = np.random.default_rng(seed)
    first = one(db, "select coalesce(max(patient), 0) + 1 from cases")
    for patient in range(first, first + patients):
        label = random.choice(list(labels))
        quiet = np.exp(2 * (np.arange(8) % 4 == "abcd".index(label)) + 0.4 * random.normal(size=8)) / 100
        vector = np.r_[quiet, 5 + random.random(4) * 5]
        for _ in range(2):
            twin = vector * (1 + 0.01 * random.random(12))
            db.execute("insert into cases (v, dx, patient) values (%s, %s, %s)", [str(twin.tolist()), label, patient])


@pytest.fixture
def cases(db, url, client):
    db.execute("create table cases (id serial primary key, v vector(12), dx text, patient int)")
    insert(db, 60)
    client.attach("cases", embedding="v", label="dx", patient="patient")
    client.configure("cases", {"distances": COMPARED, "relearn_after": 30})
    drain(url)


def stored_elm(db):
    version, parameters, tensors = db.execute(
        "select version, parameters, tensors from cbidr_engine.models where kind = 'elm'"
    ).fetchone()
    return version, parameters, elm.Elm.from_bytes(tensors)


def assert_is_the_batch_solution(db):
    """For the table's rows as they are now."""
    _, parameters, machine = stored_elm(db)
    rows = db.execute("select v::text, dx from cases where dx is not null").fetchall()
    vectors = np.float32([json.loads(v) for v, _ in rows])
    features = parameters["features"]
    inputs = np.clip(np.transpose([(vectors[:, f["index"] - 1] - f["mean"]) / f["scale"] for f in features]), -4, 4)
    activations = machine.activations(inputs)
    assert sorted(parameters["classes"]) == sorted({label for _, label in rows})
    targets = [[label == other for other in parameters["classes"]] for _, label in rows]
    gram = activations.T @ activations + parameters["ridge"] * np.eye(activations.shape[1])
    np.testing.assert_allclose(machine.outputs, np.linalg.solve(gram, activations.T @ targets), atol=1e-4)
    return inputs, parameters, machine


def test_updates_equal_the_batch_solution():
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(900, 32)), np.r_[random.integers(2, size=100), random.integers(4, size=800)]
    blank = elm.Elm.untrained(32, ridge=0.1)
    machine = blank.batch(inputs[:100], labels[:100], 2)
    for part in (slice(100, 101), slice(101, 700), slice(700, 900)):
        machine = machine.updated(inputs[part], labels[part], 4)
    np.testing.assert_allclose(machine.outputs, blank.batch(inputs, labels, 4).outputs, atol=1e-7)
    machine = machine.updated(inputs[:400], labels[:400], 4, sign=-1)
    np.testing.assert_allclose(machine.outputs, blank.batch(inputs[400:], labels[400:], 4).outputs, atol=1e-7)


def test_features_are_chosen_by_symmetrical_uncertainty():
    random = np.random.default_rng(1)
    labels = random.integers(3, size=900)
    values = random.normal(size=(900, 80))
    values[:, [7, 60]] += labels[:, None] * [3, 1]
    values[:, 8], values[:, 9] = 2 * values[:, 7], 5
    bins = np.searchsorted(np.sort(values[:, 60])[90::90], values[:, 60])
    uncertainty = elm.symmetrical_uncertainty(values, labels)
    assert (uncertainty[60], uncertainty[9]) == pytest.approx((normalized_mutual_info_score(labels, bins), 0))
    columns = elm.select(values, labels).columns.tolist()
    assert (len(columns), columns[:2], {8, 9} & set(columns)) == (32, [7, 60], set())


def test_hit_ratios_equal_brute_force_and_a_new_distance_is_measured_alone(db, url, client, cases):
    rows = [
        (np.float32(json.loads(v)).astype(float), *rest)
        for v, *rest in db.execute("select v::text, dx, patient from cases")
    ]
    table = client.associations("cases")
    assert len(table) == 3 * 5
    for line in table:
        measure = DISTANCES[line["distance"]]
        nearest = [
            min((row for row in rows if row[2] != patient), key=lambda row: measure(row[0], v))[1]
            for v, label, patient in rows
            if label == line["label"]
        ]
        assert (line["queries"], line["hits"]) == (len(nearest), nearest.count(line["label"]))
    assert {line["distance"] for line in table if line["chosen"]} == {"canberra"}

    written = (
        "select array_agg(xmin::text order by distance, label) from cbidr_engine.hit_ratios where distance = any(%s)"
    )
    before = one(db, written, COMPARED)
    db.execute(
        "create function first_four(a vector, b vector) returns float8 return subvector(a, 1, 4) <+> subvector(b, 1, 4)"
    )
    db.execute("create function broken(a vector, b vector) returns float8 return -1")
    db.execute("select cbidr.add_distance('first_four', 'first_four'), cbidr.add_distance('broken', 'broken')")
    drain(url)
    table = client.associations("cases")
    assert one(db, written, COMPARED) == before
    assert sum(line["distance"] == "first_four" and line["hit_ratio"] > 0.8 for line in table) == 3
    assert [line["problem"] for line in table if line["distance"] == "broken"] == ['distance "broken" gave -1']


def test_a_class_keeps_the_best_overall_unless_its_own_is_clearly_better(db, client, cases):
    db.execute("update cbidr_engine.hit_ratios set queries = 40, hits = 10")
    for distance, label, hits in [("cityblock", "_", 25), ("canberra", "a", 27), ("jeffrey", "b", 38)]:
        db.execute(
            "update cbidr_engine.hit_ratios set hits = %s where distance = %s and label like %s",
            [hits, distance, label],
        )
    chosen = "select array_agg(distance order by label) from cbidr.associations where chosen"
    assert one(db, chosen) == ["cityblock", "jeffrey", "cityblock"]
    client.configure("cases", {"association": "best"})
    assert one(db, chosen) == ["canberra", "jeffrey", "cityblock"]


def test_auto_predicts_in_sql_and_says_what_it_used(db, client, cases):
    inputs, parameters, machine = assert_is_the_batch_solution(db)
    labels = dict(db.execute("select id, dx from cases").fetchall())
    ratios = {line["label"]: line["hit_ratio"] for line in client.associations() if line["chosen"]}
    for id, scores in list(zip(labels, machine.scores(inputs), strict=True))[::9]:
        opinion = client.opinion("cases", like_id=id, k=5)
        nearest = client.knn("cases", like_id=id, k=5, distance="canberra")
        assert (opinion.predicted, opinion.distance) == (parameters["classes"][scores.argmax()], "canberra")
        assert client.knn("cases", like_id=id, k=5, descriptor="auto") == nearest
        assert (opinion.ids, opinion.label, opinion.trained_on) == ([row.id for row in nearest], labels[id], True)
        e1, e2 = 1 - parameters["right"] / parameters["asked"], 1 - ratios[opinion.predicted]
        assert opinion.certainty == pytest.approx(1 - (e1 + (1 - e1) * e2))
        best = client.diagnose("cases", like_id=id, descriptor="auto")[0]
        assert (best.label, best.distance, best.certainty) == (labels[id], "canberra", opinion.certainty)
    client.configure("cases", {"descriptor": "auto"})
    assert (client.search("cases", like_id=1)[0].distance, client.collections()[0]["descriptor"]) == (
        "canberra",
        "auto",
    )
    client.configure("cases", {"descriptor": None})
    assert client.search("cases", like_id=1)[0].distance == "euclidean"


def test_the_worker_follows_new_classes_corrected_labels_and_deleted_rows(db, url, cases):
    version = stored_elm(db)[0]
    insert(db, 10, seed=1)
    drain(url)
    assert stored_elm(db)[0] == version  # neither 30 new labels, nor another association
    for change in (
        lambda: insert(db, 6, seed=2),
        lambda: insert(db, 8, "d", seed=3),
        lambda: db.execute("update cases set dx = case when id = 3 then null else 'b' end where id <= 6"),
        lambda: db.execute("update cases set v = (select v from cases where id = 40) where id = 9"),
        lambda: db.execute("delete from cases where dx = 'a'"),
    ):
        change()
        drain(url)
        assert assert_is_the_batch_solution(db)[1]["first_batch"] == 120
    assert one(db, "select count(*) from cbidr_engine.learned") == one(db, "select count(dx) from cases")
    db.execute("truncate cases")
    drain(url)
    assert (
        one(db, "select (select count(*) from cbidr_engine.learned) + (select count(*) from cbidr.associations)") == 0
    )


@pytest.mark.parametrize("queued", [False, True])
def test_a_new_descriptor_joins_once_it_is_described_and_auto_serves_meanwhile(db, url, client, cases, queued):
    db.execute("alter table cases add image bytea")
    for label, level in zip("abc", (40, 120, 200), strict=True):
        image = cv2.imencode(".png", np.full((8, 8), level, np.uint8))[1].tobytes()
        db.execute("update cases set image = %s where dx = %s", [image, label])
    client.attach("cases", image="image", descriptors=[])
    drain(url)
    client.add_descriptor("cases", "histogram")
    db.execute("delete from cases where id = 1")
    with Engine(url) as engine:  # a job that was under way, or that unlearns the deleted row
        engine.learn_vectors()
        collection = one(db, "select id from cbidr_engine.collections")
        if queued:
            fold(engine, collection)
        meta_learner.learn(Material(engine, collection))
    assert client.opinion("cases", like_id=3).descriptor == "v"
    drain(url)
    assert one(db, "select id from cbidr_engine.descriptors where name = 'histogram'") in stored_elm(db)[1]["inputs"]


def test_a_locked_table_postpones_the_association(db, url, client, cases):
    client.configure("cases", {"distances": [*COMPARED, "cosine"]})
    with psycopg.connect(url) as other:
        other.execute("set idle_in_transaction_session_timeout = '20s'; lock table cases")
        work(url)
        assert one(db, "select array_agg(message) from cbidr_engine.jobs") == ["another session holds a lock"]


def test_auto_says_why_it_cannot_serve(db, url, client):
    db.execute("create table cases (id serial primary key, v vector(12), dx text, patient int)")
    insert(db, 4)
    client.attach("cases", embedding="v")
    drain(url)
    with refused("55000", "no label"):
        client.knn("cases", like_id=1, descriptor="auto")
    client.attach("cases", label="dx", patient="patient")
    client.configure("cases", {"descriptor": "auto"})
    drain(url)
    assert client.knn("cases", like_id=1)
    with refused("55000", "not learned"):
        client.opinion("cases", like_id=1)
    insert(db, 10)
    drain(url)
    assert client.opinion("cases", like_id=1).predicted


def test_evaluate_compares_auto_with_each_parameter(db, url, client, cases):
    summary = finished(client, url, "evaluate", auto=True, folds=3)
    found = summary["meta_learner"]
    ways = {name: way["accuracy"] for name, way in found["ways"].items()}
    assert (found["queries"], len(found["parameters"]), found["ways"]["best_single"]["parameter"]) == (
        120,
        5,
        "v, canberra",
    )
    assert min(ways["auto"], ways["auto_with_true_class"], ways["elm"]) > 0.9 > 0.5 > ways["worst_single"]
    assert found["retraining"]["association_changes"] <= found["retraining"]["retrains"] < 10
    assert "The meta-learner" in client.evaluations()[0]["report"]


def test_another_patient_or_label_column_is_followed(db, url, client, cases):
    def euclidean():
        return min(line["overall_hit_ratio"] for line in client.associations() if line["distance"] == "euclidean")

    assert euclidean() < 0.6
    client.attach("cases", patient="")
    drain(url)
    assert euclidean() > 0.9  # each row now finds its twin
    client.attach("cases", label="")
    assert (client.associations(), one(db, "select count(*) from cbidr_engine.learned")) == ([], 0)
