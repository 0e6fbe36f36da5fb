"""The paper's two recipes, for a few steps on a few drawn images. CBIDR_TEST_SLOW=1 adds its own backbones."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from cbidr_sql import drawn_cases
from extractor_worker.extractors import weights
from extractor_worker.extractors.torch_networks import Backbone, Classifiers
from extractor_worker.learning import loop, multilabel
from tests.support.engine import one
from tests.support.labelled import finished
from tests.support.pictures import create_cases, png, vectors
from tests.support.slow import SLOW

MOBILENET = "mobilenetv2_100.ra_in1k"


def create_tagged_images(client, count=15):
    create_cases(client.connection, count)
    client.connection.execute(
        "alter table cases add tags text[];"
        "update cases set tags = array['finding=' || id % 3, 'C1'] || case when id % 2 = 0 then '{even}'::text[] end"
    )
    client.attach("cases", concepts="tags")
    client.set_vocabulary("cases", [{"concept": "C1", "semantic_type": "Procedure"}])


@pytest.mark.parametrize("name", ["densenet121", "efficientnet_b0", "efficientnet_b3"])
def test_the_halves_make_the_whole_network(name):
    model = Classifiers(Backbone(name, None, 64), [2])
    images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    with torch.no_grad():
        assert torch.equal(model.tails[0](model.maps(images)), model.backbone(images))


def test_the_first_phase_trains_the_last_layer_and_the_second_the_last_stage_too():
    random, findings = np.random.default_rng(0), list(drawn_cases.FINDINGS)
    pictures = np.array([drawn_cases.draw(findings[n % 3], random).resize((96, 96)).convert("RGB") for n in range(6)])
    marks = np.float32([[n % 3 == 0, n % 3 < 2] for n in range(6)])
    backbone = Backbone(MOBILENET, str(weights.find(MOBILENET)), 96)
    before = deepcopy(backbone.network.state_dict())

    def trained(epochs):
        model = Classifiers(backbone, [2])
        maps = multilabel.frozen_maps(model, pictures, lambda shape: np.empty(shape, np.float32), lambda *_: None)
        settings = loop.Settings(learning_rate=1e-2)
        multilabel.train(model, maps, [marks], multilabel.Phases(20, epochs, 0.1), settings, loop.Progress())
        after = model.tuned_network().state_dict()
        changed = {key.rsplit(".", 3)[0] for key in before if not torch.equal(before[key], after[key])}
        return multilabel.probabilities(model, maps), changed

    probabilities, changed = trained(0)
    assert (probabilities.round().tolist(), changed) == (marks.tolist(), set())
    assert trained(1)[1] == {"blocks.5", "blocks.6", "conv_head", "bn2"}


@pytest.mark.parametrize("backbone", ["mobilenetv2", pytest.param("densenet121", marks=SLOW)])
def test_classification_gives_probabilities_and_thresholds_by_type(client, db, url, backbone):
    create_tagged_images(client)
    options = {"recipe": "classification", "backbone": backbone, "head_epochs": 20, "learning_rate": 1e-3, "epochs": 1}
    result = finished(client, url, "train", method="multilabel", **options)
    assert {*result["thresholds"], *result["dropped_types"]} == {"finding", "Procedure", "other"}
    assert (result["trained_on"], result["left_out"]) == (12, 3)

    concepts = one(db, "select parameters->'concepts' from cbidr_engine.models where parameters ? 'concepts'")
    types = {"C1": "Procedure", "even": "other"}
    right, trained_on = 0, 0
    for id, vector in vectors(db, "multilabel").items():
        tags = client.concepts("cases", like_id=id, method="classifier")
        passing = {
            c: p for c, p in zip(concepts, vector, strict=True) if p >= result["thresholds"][types.get(c, "finding")]
        }
        assert {tag.concept: tag.score for tag in tags} == pytest.approx(passing, abs=1e-6)
        right += max((p, c) for c, p in zip(concepts, vector, strict=True) if "=" in c)[1] == f"finding={id % 3}"
        trained_on += tags[0].trained_on
    assert (right >= 13, trained_on) == (True, 12)


@SLOW
@pytest.mark.parametrize(
    ("backbone", "size", "unit"), [("efficientnet_b0", 1280, True), ("efficientnet_b3", 1536, False)]
)
def test_retrieval_gives_a_descriptor(client, db, url, backbone, size, unit):
    create_tagged_images(client, 12)
    options = {"backbone": backbone, "head_epochs": 2, "epochs": 1, "unit_length": unit}
    finished(client, url, "train", method="multilabel", **options)
    vector = vectors(db, "multilabel")[0]
    assert (len(vector), bool(np.isclose(np.linalg.norm(vector), 1))) == (size, unit)
    finished(client, url, "upload", image="\\x" + png(0).hex())
    upload = one(db, "select id from cbidr_engine.uploads")
    tags = client.concepts("cases", like_upload=upload, descriptor="multilabel", method="nearest", distance="canberra")
    assert {tag.concept: tag.ids for tag in tags} == {"C1": [0], "even": [0], "finding=0": [0]}


@SLOW
def test_tune_and_evaluate_take_a_fine_tuned_classifier(client, db, url):
    create_tagged_images(client, 24)
    options = {"recipe": "classification", "backbone": "mobilenetv2", "head_epochs": 2, "epochs": 0}
    finished(client, url, "train", method="multilabel", **options)
    assert finished(client, url, "tune", add=False)["cases"] == 24
    summary = finished(client, url, "evaluate", descriptors=["multilabel"], test_fraction=0.25)
    assert (summary["chosen"][0]["method"], summary["queries"]) == ("classifier", 6)
    assert summary["per_concept"]["C1"]["f1"] == 1
