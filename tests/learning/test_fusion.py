"""Tuning and evaluating a collection that is searched by several criteria."""

import json

import numpy as np
import pytest

from extractor_worker.evaluation.metrics import normalised
from extractor_worker.learning import fusion
from tests.learning.test_meta_learner import insert
from tests.support.engine import drain
from tests.support.labelled import finished

CRITERIA = [{"descriptor": "v", "weight": 0.9}, {"descriptor": "v", "distance": "canberra", "weight": 0.1}]


@pytest.fixture
def cases(db, url, client):
    db.execute("create table cases (id serial primary key, v vector(12), dx text, patient int, side bool)")
    insert(db, 40)
    db.execute("update cases set side = patient % 2 = 0")
    client.attach("cases", embedding="v", label="dx", patient="patient", clinical=["side"])
    settings = {"criteria": CRITERIA, "method": "rank"}
    db.execute("insert into cbidr_engine.presets values ('both', '{v}', %s)", [json.dumps(settings)])
    client.apply_preset("cases", "both")
    drain(url)


def test_normalised_precision_and_recall():
    assert normalised([5, 6, 1, 2], {5, 6}, 4) == [1, 1, 1]
    assert normalised([1, 2], {5, 6}, 4) == pytest.approx([0, 0, 0])
    precision, recall = 1 - np.log(1 * 3 / 2) / np.log(10), 1 - 1 / 6
    assert normalised([5, 1, 6, 2, 3], {5, 6}, 5) == pytest.approx(
        [precision, recall, 2 / (1 / precision + 1 / recall)]
    )
    assert normalised([1, 2], set(), 2) is None


@pytest.mark.parametrize("method", ["rank", "sum", "topsis"])
def test_the_vectorised_fusion_equals_sql(client, cases, method):
    found = client.fuse("cases", method=method, like_id=1, k=100)
    values = {str(n): fusion.prepared(np.array([[row.distances[n] for row in found]]), method) for n in (0, 1)}
    costs = fusion.costs(values, {"0": 0.9, "1": 0.1}, method)
    np.testing.assert_allclose(1 - costs[0], [row.score for row in found], atol=1e-6)


def test_tune_learns_the_weights_and_evaluate_sweeps_them(db, url, client, cases):
    summary = finished(client, url, "evaluate", tune=True, folds=2)
    tuned, preset, alone = summary["variants"]
    assert [v["variant"] for v in summary["variants"]] == ["tune", "fusion", "v"]
    assert tuned["normalised_f"] > preset["normalised_f"] + 0.1 > alone["normalised_f"] + 0.1
    sweep = [point["normalised_f"] for point in preset["fusion_sweep"]]
    assert (len(sweep), sweep[0] > 0.9 > 0.6 > sweep[-1]) == (11, True)
    assert "Fusion weights" in client.evaluations()[0]["report"]

    result = finished(client, url, "tune")
    assert result["gain"] > 0.3
    assert client.collections()[0]["criteria"][-1] == result["criteria"][-1]
    assert result["criteria"][-1]["weight"] >= 0.8
    finished(client, url, "tune", undo=True)
    assert client.collections()[0]["criteria"] == CRITERIA


def test_tune_follows_the_users_judgements_and_leaves_configured_criteria(db, url, client, cases):
    near = [[id, row.id] for id in range(1, 81) for row in client.knn("cases", like_id=id, descriptor="v", k=6)]
    assert finished(client, url, "tune", relevance=near)["criteria"][0]["weight"] >= 0.9
    client.configure("cases", {"criteria": CRITERIA})
    assert finished(client, url, "tune")["criteria"] == client.collections()[0]["criteria"] == CRITERIA
    assert finished(client, url, "evaluate", descriptors=["fusion"], test_fraction=0.1)["variant"] == "fusion"


def test_learning_can_leave_one_criterion_of_many():
    relevant = np.random.default_rng(0).random((60, 40)) < 0.3
    # Each of the first three misleads a third of the queries. Without "a", the rounded weights sum to 0.9999.
    values = {name: np.float32(1e4 * relevant * (np.arange(60)[:, None] % 3 == n)) for n, name in enumerate("abc")}
    values["d"] = np.float32(~relevant)
    block = fusion.Block(np.arange(60), relevant, values, {})
    weights, _, after = fusion.learn([block], dict.fromkeys(values, 1), "sum")
    assert (weights, after) == ({"a": 0, "b": 0, "c": 0, "d": 1}, 1)


def test_a_near_row_is_not_taken_for_a_twin_that_was_trained_on(db, url, client, cases):
    finished(client, url, "train", method="probe")
    insert(db, 1, seed=9)
    db.execute("insert into cases (v, patient) select v, -1 from cases where id = 1")
    drain(url)
    client.configure("cases", {"criteria": [{"descriptor": "probe"}, {"descriptor": "v", "weight": 1e-6}]})
    for query in ({}, {"descriptor": "probe", "distance": "cosine"}):
        assert [client.diagnose("cases", like_id=id, **query)[0].trained_on for id in (81, 83)] == [False, True]


def test_dropping_a_presets_descriptor_leaves_the_others_in_use(db, url, client):
    db.execute("create table cases (id int primary key, image bytea, v vector(1))")
    db.execute("insert into cases values (1, null, '[1]'), (2, null, '[2]')")
    client.attach("cases", image="image", embedding="v", descriptors=[])
    settings = {"descriptor": "histogram", "criteria": [{"descriptor": "histogram"}, {"descriptor": "v"}]}
    db.execute("insert into cbidr_engine.presets values ('both', '{histogram}', %s)", [json.dumps(settings)])
    client.apply_preset("cases", "both")
    client.drop_descriptor("cases", "histogram")
    drain(url)
    assert [(row.id, row.descriptor) for row in client.search("cases", like_id=1)] == [(2, "v")]
    assert client.collections()[0]["descriptor"] == "v"
