"""Tuning, training and evaluating on concepts."""

import csv
import io

import numpy as np
import pytest

from extractor_worker.evaluation.concepts import baseline
from extractor_worker.learning import tagging
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.scoring import trial
from tests.support.commands import cbidr
from tests.support.engine import drain, one, refused
from tests.support.labelled import finished
from tests.support.tagged import CONCEPTS, create_tagged, voted

HEAD = {"method": "multilabel", "recipe": "head"}


def tagged(lists, patients=None):
    numbers = np.arange(len(lists))
    return tagging.TaggedCases.of(Cases(numbers, numbers, [], np.array(patients or numbers), []), lists)


def given(client, id, **arguments):
    return {tag.concept: tag.score for tag in client.concepts("cases", like_id=id, **arguments)}


def f1(a, b):
    return 2 * len(set(a) & set(b)) / (len(a) + len(b)) if a or b else 1


def test_figures_worked_out_on_paper():
    cases = tagged([["a", "b"], ["a"], [], []])
    assert cases.f1(np.array([[1, 0], [0, 1], [0, 0], [1, 0]], bool)).tolist() == pytest.approx([2 / 3, 0, 1, 0])
    assert baseline([["a", "b"], ["a"], [], []]) == []  # 1/2 against 5/12
    assert baseline([["a", "b"], ["a"], []]) == ["a"]
    assert baseline([["a", "b"], ["a", "b"], ["a", "c"]]) == ["a", "b"]


def test_a_type_that_lowers_f1_is_dropped():
    cases = tagged([["a", "b"], ["a"], ["a"], [], [], []])
    probabilities = np.array([[0.22, 0.1], [0.3, 0.9], [0.3, 0.9], [0.17, 0.9], [0.1, 0.9], [0.1, 0.9]])
    assert tagging.thresholds_by_type(cases, probabilities, np.array([0, 1])) == [0.2, None]


def test_the_vectorised_copy_equals_sql(client, db, url):
    rows = create_tagged(db, 40, unknown=0)
    finished(client, url, "train", **HEAD)
    cases = tagged([row[1] for row in rows.values()], [row[2] for row in rows.values()])
    vectors, split = np.array([row[0] for row in rows.values()]), (np.arange(20, 80), np.arange(20))
    stored = np.array([v for (v,) in db.execute("select multilabel::real[] from cbidr.cases_descriptors order by id")])
    for k, blend, threshold in [(30, 0, None), (5, 0, 0.3), (10, 0.75, None), (10, 1, None)]:
        votes = tagging.vote(cases, [trial(split, vectors[20:], vectors[:20])], k)
        scores = (blend * stored + (1 - blend) * votes)[:20]
        for id, marks in enumerate(tagging.decide(scores, threshold)):
            expected = {cases.classes[n]: scores[id, n] for n in np.flatnonzero(marks)}
            arguments = {"k": k, "blend": blend, "threshold": threshold, "among": range(20, 80)}
            assert given(client, id, **arguments) == pytest.approx(expected, abs=1e-4)


def test_tune_finds_the_classifier_and_undo_removes_it(client, db, url):
    rows = create_tagged(db)
    drain(url)
    known = [id for id, row in rows.items() if row[1] is not None][::4]
    before = {id: given(client, id) for id in known}
    result = finished(client, url, "tune")
    assert result["tagging"]["classifier"] == "tagger"
    assert result["concept_f1_after"] > result["concept_f1_before"] + 0.2
    assert np.mean([f1(given(client, id), rows[id][1]) - f1(before[id], rows[id][1]) for id in known]) > 0.2
    assert [match.descriptor for match in client.search("cases", like_id=0, k=1)] == ["v"]

    # Arguments and configured settings come first; a bare vector cannot feed the classifier.
    assert given(client, known[1], method="vote") == before[known[1]]
    assert {tag.method for tag in client.concepts("cases", like_vector=rows[0][0], threshold=0)} == {"vote"}
    client.configure("cases", {"tagging": {"method": "vote"}})
    assert given(client, known[1]) == before[known[1]]
    client.configure("cases", {"tagging": None})

    with db.transaction(force_rollback=True):
        db.execute("create role concepts_reader in role cbidr_reader; grant select on cases to concepts_reader")
        db.execute("alter table cases enable row level security; create policy few on cases using (id < 50)")
        db.execute("set local role concepts_reader")
        expected = voted(rows, 0, 30, among=range(50))[0]
        assert given(client, 0, threshold=0) == pytest.approx({c: expected[c] for c in CONCEPTS}, abs=1e-5)
        with refused("42501", "classifiers"):
            given(client, 0, method="classifier")

    with refused("2BP01", 'concepts "tags"'):
        client.attach("cases", concepts="other")
    finished(client, url, "tune", undo=True)
    assert client.collections("cases")[0]["descriptors"] == ["v"]
    assert {id: given(client, id) for id in known} == before
    client.attach("cases", concepts="other")


def test_the_head_keeps_a_rows_own_concepts_out_of_its_answer(client, db, url):
    create_tagged(db, 40, label="dx")
    db.execute("update cases set tags = '{own}' where patient = 3")
    finished(client, url, "train", **HEAD)
    db.execute("insert into cases select 1000, v + array_fill(0.01, '{16}')::vector, null, 3 from cases where id = 6")
    drain(url)
    own, later = (client.concepts("cases", like_id=id, method="classifier", threshold=0) for id in (6, 1000))
    assert ("own" in [tag.concept for tag in own], own[0].trained_on) == (False, False)
    assert ("own" in [tag.concept for tag in later], later[0].trained_on) == (True, True)

    with refused("2BP01", 'concepts "tags"'):
        client.attach("cases", concepts="")
    client.attach("cases", label="")  # nothing was learned from that
    client.configure("cases", {"tagging": {"classifier": "multilabel"}})
    client.drop_descriptor("cases", "multilabel")
    assert client.concepts("cases", like_id=6, threshold=0)[0].method == "vote"


def test_evaluate_equals_brute_force(client, db, url):
    rows = create_tagged(db, 60)
    summary = finished(client, url, "evaluate", folds=3, tune=True)
    lines = db.execute(
        "select id, fold, tags, concept_f1 from cbidr.evaluation_queries where variant = 'v (concepts)'"
    ).fetchall()
    assert sorted(line[0] for line in lines) == [id for id, row in rows.items() if row[1] is not None]

    def cosine(a, b):
        return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    figures = []
    for id, fold, tags, stored in lines:
        kept = [line[0] for line in lines if line[1] != fold]
        assert rows[id][2] not in {rows[other][2] for other in kept}
        assert set(tags) == set(given(client, id, among=kept))
        nearest = [concept for concept in voted(rows, id, 1, cosine, kept)[0] if concept]
        figures.append([f1(answer, rows[id][1]) for answer in (tags, nearest, summary["baselines"][fold - 1])])
        assert stored == pytest.approx(figures[-1][0])
    tuned, plain = summary["variants"]
    assert [plain[key] for key in summary["figures"]] == pytest.approx(np.mean(figures, axis=0))
    assert summary["concept_f1"] == tuned["concept_f1"] > plain["concept_f1"] + 0.2
    hits = sum("=mass" in line[2] and "=mass" in rows[line[0]][1] for line in lines)
    assert plain["per_concept"]["=mass"]["recall"] == hits / sum("=mass" in rows[line[0]][1] for line in lines)
    assert not summary["notes"]
    assert client.collections("cases")[0]["descriptors"] == ["v"]


def test_concepts_that_the_images_do_not_show_are_reported_beside_a_label(client, db, url):
    create_tagged(db, 40, shuffled=True, label="dx")
    tuned = finished(client, url, "tune")
    assert tuned.keys() >= {"descriptor", "tagging"}
    summary = finished(client, url, "evaluate", folds=2)
    assert summary["concept_f1"] < summary["concept_f1_baseline"] + 0.05 < summary["top1"]
    assert "beat the baseline" in summary["notes"][-1]
    report = one(db, "select report from cbidr.evaluations")
    assert ("&lt;b&gt;edema" in report, "<b>edema" in report, "Weight sweep" in report) == (True, False, True)


def test_too_few_labels_do_not_stop_the_concepts(client, db, url):
    create_tagged(db, 12, unknown=0, label="dx")
    db.execute("update cases set dx = null where id > 3")
    assert "10 labelled" in finished(client, url, "tune")["search_not_tuned"]
    result = cbidr("--database", url, "evaluate", "cases", "--folds", "2", "--format", "csv")
    assert [line["variant"] for line in csv.DictReader(io.StringIO(result.stdout))] == ["tune", "v"]
    assert "Search was not evaluated" in result.stderr
    assert "too small to tune" in result.stderr


def test_bad_training_requests(client, db, url):
    create_tagged(db, 12, unknown=0)
    with refused("22000", 'option "epochs" does not go with the recipe head'):
        finished(client, url, "train", **HEAD, epochs=2)
    with refused("22000", "needs images"):
        finished(client, url, "train", method="multilabel")
    with refused("22023", "tagger"):
        client.submit("cases", "train", HEAD | {"as": "tagger"})
    db.execute("update cases set tags = '{}'")
    with refused("22000", "the same concepts"):
        finished(client, url, "tune")
    client.attach("cases", concepts="")
    with refused("55000", "no concepts column"):
        client.submit("cases", "train", HEAD)
