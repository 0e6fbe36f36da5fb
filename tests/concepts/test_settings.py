"""Which settings and models tag a query, as tuning, training and rights change."""

import numpy as np
import pytest
from psycopg.types.json import Jsonb

from tests.support.engine import drain, one, refused
from tests.support.labelled import finished
from tests.support.tagged import create_tagged, voted

HEAD = {"method": "multilabel", "recipe": "head"}


def as_if_tuned(db, **tagging):
    choice = {"tagging": {"descriptor": "v", "distance": "euclidean"} | tagging}
    db.execute("select cbidr_engine.apply_tuning(id, %s) from cbidr_engine.collections", [Jsonb(choice)])


def assert_votes(client, rows, k, **arguments):
    tags = client.concepts("cases", like_id=0, threshold=0, **arguments)
    expected = {concept: score for concept, score in voted(rows, 0, k)[0].items() if concept}
    assert {tag.concept: tag.score for tag in tags} == pytest.approx(expected, abs=1e-5)
    assert {(tag.method, tag.trained_on) for tag in tags} == {("vote", False)}


def test_what_was_tuned_on_the_label_does_not_tag(client, db, url):
    rows = create_tagged(db, 40, label="dx")
    client.attach("cases", concepts="")
    assert finished(client, url, "tune")["descriptor"] == "tuned"
    client.attach("cases", concepts="tags")
    assert_votes(client, rows, 30)


def test_tuned_settings_give_way(client, db, url):
    rows = create_tagged(db, 20)
    drain(url)
    as_if_tuned(db, method="nearest", k=1)
    client.configure("cases", {"tagging": {"k": 9}})
    assert_votes(client, rows, 9)


def test_a_classifier_that_is_replaced_by_another_kind_of_model(client, db, url):
    rows = create_tagged(db, 20, label="dx")
    finished(client, url, "train", **HEAD)
    as_if_tuned(db, method="blend", k=5, classifier="multilabel", blend=0.5)
    assert client.concepts("cases", like_id=0, threshold=0)[0].method == "blend"
    finished(client, url, "train", method="probe", **{"as": "multilabel"})
    assert_votes(client, rows, 30)

    finished(client, url, "train", **HEAD)
    client.configure("cases", {"tagging": {"classifier": "multilabel"}})
    finished(client, url, "train", method="probe", **{"as": "multilabel"})
    assert '"multilabel" is no classifier' in finished(client, url, "tune")["tagging_not_tuned"]
    with refused("42704", "no classifier"):
        client.concepts("cases", like_id=0)


def test_equal_probabilities_do_not_make_two_images_the_same(client, db, url):
    random = np.random.default_rng(0)

    def add(ids):
        for id in ids:
            vector = str([id % 2 + 0.1 * random.normal()])
            db.execute("insert into cases values (%s, %s, %s)", [id, vector, ["ab"[id % 2]]])

    db.execute("create table cases (id int primary key, v vector(1), tags text[])")
    add(range(40))
    client.attach("cases", embedding="v", concepts="tags")
    finished(client, url, "train", **HEAD)
    add(range(40, 50))
    drain(url)
    view = "cbidr.cases_descriptors"
    assert one(db, f"select count(*) from {view} a join {view} b using (multilabel) where a.id < 40 and b.id >= 40")
    for id in range(40, 50):
        (tag,) = client.concepts("cases", like_id=id, method="classifier")
        assert (tag.concept, tag.trained_on) == ("ab"[id % 2], False)
