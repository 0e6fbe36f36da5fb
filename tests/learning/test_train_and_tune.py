"""Trained descriptors, and what tune does to a collection."""

import numpy as np
import pytest
import torch
from safetensors.torch import load

from extractor_worker.extractors import weights
from extractor_worker.extractors.torch_networks import Backbone
from extractor_worker.learning import loop, margin
from tests.support.engine import drain, one, refused, until
from tests.support.labelled import create_labelled, finished
from tests.support.pictures import create_cases, png, vectors

MOBILENET = "mobilenetv2_100.ra_in1k"


def test_tune_chooses_and_can_be_undone(db, url, client):
    create_labelled(db)
    drain(url)
    before = client.search("cases", like_id=1)
    result = finished(client, url, "tune")
    assert (result["descriptor"], result["gain"] > 0.2) == ("tuned", True)
    assert result["attribute_weights"]["sign"] > 1 > result["attribute_weights"]["noise"]
    best = client.search("cases", like_id=1)[0]
    assert (best.descriptor, best.weights) == ("tuned", pytest.approx(result["weights"]))
    assert client.collections()[0]["coding"]["sign"]["weight"] == result["attribute_weights"]["sign"]
    for query in ({"like_id": 1, "descriptor": "v"}, {"like_vector": [0] * 33}):
        best = client.search("cases", **query)[0]
        assert (best.descriptor, best.weights) == ("v", [0.5, 0.5])

    client.configure("cases", {"distance": "cityblock"})
    best = client.search("cases", like_id=1)[0]
    assert (best.descriptor, best.distance) == ("v", "cityblock")
    client.configure("cases", {"distance": None})

    with refused("2BP01", "dx"):
        client.attach("cases", label="side")
    client.configure("cases", {"weights": [1, 3], "attribute_weights": {"sign": 1}})
    assert client.search("cases", like_id=1)[0].weights == [0.25, 0.75]
    assert client.collections()[0]["coding"]["sign"]["weight"] == 1
    client.configure("cases", {"weights": None, "attribute_weights": None})
    assert finished(client, url, "tune")["descriptor"] == "tuned"
    assert client.search("cases", like_id=1)[0].descriptor_version == 2
    finished(client, url, "tune", undo=True)
    assert client.search("cases", like_id=1) == before
    assert client.collections()[0]["descriptors"] == ["v"]


def test_without_evidence_the_defaults_stay(db, url, client):
    create_labelled(db, shuffled=True)
    result = finished(client, url, "tune")
    assert [result[key] for key in ("descriptor", "weights", "gain")] == ["v", [0.5, 0.5], 0]
    assert set(result["attribute_weights"].values()) == {1}


def test_a_probe_follows_its_inputs_and_marks_what_it_was_trained_on(db, url, client):
    create_labelled(db, 60)
    db.execute("update cases set dx = null where id in (2, 3, 4)")  # row 1 is row 2's patient
    assert finished(client, url, "train", method="probe")["trained_on"] == 117

    def trained_on(id):
        return client.diagnose("cases", like_id=id, descriptor="probe")[0].trained_on

    db.execute("insert into cases (v) select v from cases where id = 9")
    drain(url)
    assert [trained_on(id) for id in (1, 2, 3, 121)] == [True, True, False, True]
    assert client.diagnose("cases", like_id=121, descriptor="probe", among=[1, 20])[0].trained_on
    assert not client.diagnose("cases", like_id=1)[0].trained_on
    db.execute("update cases set v = (select v from cases where id = 5) where id = 3")
    with refused("55000", "still waiting"):
        trained_on(3)
    drain(url)
    found = vectors(db, "probe")
    np.testing.assert_allclose(found[3], found[5], atol=1e-6)
    assert sorted(np.round(found[5][:3], 3)) == [0, 0, 1]
    with refused("2BP01", "probe"):
        client.drop_descriptor("cases", "v")


def test_a_probe_is_evaluated_after_an_input_that_it_did_not_use_is_dropped(db, url, client):
    create_cases(db, 24)
    db.execute("alter table cases add dx int; update cases set dx = id % 2")
    client.attach("cases", label="dx", descriptors=["histogram", "haar", "daubechies", "haralick"])
    used = finished(client, url, "train", method="probe")["inputs"]
    client.drop_descriptor("cases", min({"histogram", "haar", "daubechies", "haralick"} - set(used)))
    assert finished(client, url, "evaluate", descriptors=["probe"], folds=2)["queries"] == 24


@pytest.fixture
def images(db, client):
    create_cases(db, 18)
    db.execute("alter table cases add dx int, add patient int; update cases set dx = id % 3, patient = id")
    client.attach("cases", label="dx", patient="patient")


def test_margin_training_gives_a_descriptor_that_workers_compute(db, url, client, images):
    result = finished(client, url, "train", method="margin", epochs=1, patch_epochs=1, batch_size=8)
    assert (result["trained_on"], result["left_out"], result["dimensions"]) == (15, 3, 1280)
    assert sum(client.diagnose("cases", like_id=id, descriptor="margin")[0].trained_on for id in range(18)) == 15
    db.execute("insert into cases (id, image) values (99, %b)", [png(4)])
    upload = client.submit("cases", "upload", {"image": "\\x" + png(4).hex()})
    drain(url)
    assert [(row.id, row.distance) for row in client.knn("cases", like_upload=upload, descriptor="margin", k=2)] == [
        (4, 0),
        (99, 0),
    ]
    assert np.abs(vectors(db, "margin")[4] - vectors(db)[4]).max() > 1e-3


def test_patches_of_patients_left_out_are_not_trained_on(db, url, client, images, monkeypatch):
    db.execute("create table patches (like cases including all); insert into patches table cases")
    db.execute(
        "insert into patches (id, image, dx, patient) select id + 100, image, dx, 100 + id from cases where id < 2"
    )
    client.attach("patches", label="dx", patient="patient")
    drain(url)
    seen = []

    def stop(backbone, stages, *_):
        seen.extend((stage.name, len(stage.labels)) for stage in stages)
        return weights.find(MOBILENET).read_bytes()

    monkeypatch.setattr(margin, "train", stop)
    finished(client, url, "train", method="margin", patches="patches")
    assert seen == [("patches", 17), ("whole images", 15)]


def test_searches_and_uploads_go_on_during_training_and_it_can_be_cancelled(db, client, images):
    client.wait("cases", timeout=60)
    job = client.submit("cases", "train", {"method": "margin", "epochs": 1000, "patch_epochs": 0})
    until(lambda: "epoch" in (one(db, "select stage from cbidr.jobs where id = %s", job) or ""))
    assert client.search("cases", like_upload=client.upload("cases", png(4)))[0].id == 4
    with refused("55006", "learning"):
        client.attach("cases", clinical=["age"])
    client.cancel("cases", job)
    assert client.train("cases", "probe")["descriptor"] == "probe"
    assert client.evaluate("cases", folds=2, descriptors=["mobilenetv2"])["queries"] == 18
    assert client.tune("cases", undo=True)["undone"]
    assert client.collections()[0]["descriptors"] == ["mobilenetv2", "probe"]


def test_margin_training_is_seeded_resumable_and_parts_the_labels(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    random = np.random.default_rng(0)
    labels = np.arange(16) % 2
    pictures = random.integers(0, 256, (16, 2, 32, 32, 3), dtype=np.uint8)
    stages = [margin.Stage("patches", pictures, labels, 2), margin.Stage("whole images", pictures[:, :1], labels, 12)]

    def train(seed=0, kept=None):
        backbone, checkpoints = Backbone(MOBILENET, str(weights.find(MOBILENET)), 32), []
        settings = loop.Settings(seed, batch_size=16, learning_rate=1e-3)
        return (
            load(margin.train(backbone, stages, settings, loop.Progress(keep=checkpoints.append, kept=kept))),
            checkpoints,
            backbone,
        )

    whole, checkpoints, backbone = train()
    resumed, later, _ = train(kept=checkpoints[9])
    assert len(later) == 4
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert not torch.equal(whole["conv_head.weight"], train(seed=1)[0]["conv_head.weight"])
    backbone.train()  # so few steps leave the running statistics near those of ImageNet
    with torch.inference_mode():
        features = torch.nn.functional.normalize(backbone(torch.from_numpy(pictures[:, 0])))
    nearest = torch.cdist(features, features).fill_diagonal_(9).argmin(dim=1).numpy()
    assert (labels[nearest] == labels).all()  # the pictures are noise, so only training can have done this


def test_a_long_job_that_keeps_losing_its_worker_fails(db, url, client):
    create_labelled(db, 20)
    job = client.submit("cases", "tune")
    db.execute("update cbidr_engine.jobs set attempts = 5, state = 'running', worker = 0, lease_until = now()")
    drain(url)
    with refused("22000", "more memory"):
        client.wait("cases", job)


def test_an_uploads_trained_vector_needs_the_label_column(db, url, client):
    create_labelled(db, 20)
    finished(client, url, "train", method="probe")
    db.execute("create role without_labels in role cbidr_reader; grant select (id, v) on cases to without_labels")
    upload = "insert into cbidr_engine.uploads (collection, owner, image) values (1, 'without_labels', '') returning id"
    vectors = "insert into cbidr_engine.upload_vectors select %s, id, '[1]' from cbidr_engine.descriptors"
    db.execute(vectors, [one(db, upload)])
    db.execute("set role without_labels")
    seen = "select array_agg(name) from cbidr_engine.upload_vectors join cbidr_engine.descriptors on id = descriptor"
    assert one(db, seen) == ["v"]
