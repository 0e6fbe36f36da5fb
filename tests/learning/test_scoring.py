"""The vectorised scoring that chooses settings equals the SQL that answers."""

import numpy as np
import pytest
from psycopg.types.json import Jsonb
from scipy.special import softmax

from extractor_worker.engine import Engine
from extractor_worker.learning import scoring
from extractor_worker.material import Material
from tests.support.engine import drain, one, refused
from tests.support.world import World


@pytest.fixture
def world(db, url):
    world = World(db, seed=1).create(200)
    db.execute("delete from cases where v is null; update cases set note = 'label ' || abs(id) % 3 where id % 10 <> 0")
    world.client.attach("cases", label="note", patient="")
    drain(url)
    return world


def test_search_and_diagnose_equal_their_vectorised_copy(db, url, world):
    with Engine(url) as engine:
        engine.learn_vectors()
        material = Material(engine, 1)
        cases = material.cases(material.rows(0, labelled=False))
        vectors = material.vectors("v", cases.ids)
    fit = one(db, "select parameters->'fit' from cbidr_engine.models where kind = 'calibration'")
    fit |= {"image": 0.7, "clinical": 1.3}  # these labels are noise, so the fitted factors are near 0
    update = "update cbidr_engine.models set parameters = parameters || %s where kind = 'calibration'"
    db.execute(update, [Jsonb({"fit": fit})])
    weights = [attribute.weight for attribute in cases.attributes]
    for query in range(0, len(cases), 9):
        others, asked = np.delete(np.arange(len(cases)), query), np.array([query])
        image = scoring.trial((others, asked), vectors[others], vectors[asked]).distances
        clinical = scoring.clinical_distances(cases, weights, asked, others)
        found = world.client.search("cases", like_id=cases.ids[query], weights=[0.7, 0.3], k=1000)
        scores = [row.score for row in sorted(found, key=lambda row: row.id)]
        np.testing.assert_allclose(scoring.closeness(image, clinical, 0.7)[0], scores, atol=1e-4)

        known = cases.labels[others] >= 0
        labels = cases.labels[others][known]
        logits = np.log(np.bincount(labels)) + [fit["biases"][label] for label in cases.classes]
        for name, costs in {"image": image**2, "clinical": clinical}.items():
            logits += fit[name] * scoring.vote(costs[:, known], labels, 3, fit[f"{name}_rate"])[0]
        diagnoses = world.client.diagnose("cases", like_id=cases.ids[query], weights=[0.7, 0.3], k=4)
        expected = (1 - fit["doubt"]) * softmax(logits) + fit["doubt"] / 3
        np.testing.assert_allclose(
            [row.probability for row in sorted(diagnoses, key=lambda row: row.label)], expected, atol=1e-4
        )
        label_of = dict(db.execute("select id, note from cases").fetchall())
        for row in diagnoses:
            assert row.ids == [match.id for match in found if label_of[match.id] == row.label][:4]


def test_diagnose_says_when_it_is_not_calibrated(db, url, world):
    def calibrated(**query):
        found = world.client.diagnose("cases", like_vector=world.vector(), **query)
        assert sum(row.probability for row in found) == pytest.approx(1)
        assert [row.probability for row in found] == sorted((row.probability for row in found), reverse=True)
        return found[0].calibrated

    assert (calibrated(), calibrated(filter={"sex": "f"})) == (True, False)
    world.client.configure("cases", {"attribute_weights": {"age": 5}})
    assert not calibrated()
    drain(url)
    assert calibrated()
    db.execute("update cases set note = null")
    drain(url)
    db.execute("update cases set note = sex")  # labels that come after the images
    assert not calibrated()
    drain(url)
    assert calibrated()
    db.execute("update cases set note = null")
    assert world.client.diagnose("cases", like_vector=world.vector()) == []
    world.client.attach("cases", label="")
    with refused("55000", "no label"):
        calibrated()
