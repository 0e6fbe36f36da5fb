"""evaluate, through real workers and the real SQL functions."""

import csv

import pytest

from tests.support.commands import cbidr, cbidr_json, error_of
from tests.support.engine import one, refused
from tests.support.labelled import LABELS, create_labelled, finished


def test_shuffled_labels_score_at_chance_although_tune_learned_from_them(db, url, client):
    create_labelled(db, 240, shuffled=True)
    finished(client, url, "train", method="probe")
    summary = finished(client, url, "evaluate", tune=True, folds=3)
    assert [variant["variant"] for variant in summary["variants"]] == ["tune", "v", "probe"]
    for variant in summary["variants"]:
        for figure in ("top1", "precision_at_10", "diagnosis_accuracy"):
            assert variant[figure] == pytest.approx(1 / 3, abs=0.09)
    assert (summary["split"], summary["notes"], sum(summary["leak"].values())) == ("patient", [], 0)
    assert one(db, "select count(*) from cbidr_engine.collections") == 1
    assert one(db, "select count(*) from pg_class where relname ~ '^fold_'") == 0


def test_the_random_split_says_how_much_it_leaks(db, url, client):
    create_labelled(db, shuffled=True)
    summary = finished(client, url, "evaluate", split="random", test_fraction=1 / 6, repeats=2)
    assert (summary["split"], summary["folds"], summary["queries"]) == ("image", 2, 100)
    assert summary["top1"] > 0.75
    assert summary["leak"]["queries_with_their_patient_in_training"] > 0.7
    assert summary["leak"]["excess"]["top1"] > 0.3

    db.execute("update cases set patient = null; insert into cases (v, dx) select v, dx from cases")
    summary = finished(client, url, "evaluate", folds=2)
    assert (summary["split"], summary["leak"]["queries_with_their_image_in_training"] > 0.3) == ("image", True)
    assert "split by image" in summary["notes"][0] and "split by image" in client.evaluations()[-1]["report"]


def test_tune_beats_the_defaults_and_its_probabilities_hold(db, url, client):
    create_labelled(db, 300)
    summary = finished(client, url, "evaluate", tune=True, folds=3, k=3)
    tuned, plain = summary["variants"]
    assert tuned["precision_at_10"] > plain["precision_at_10"] + 0.2
    assert tuned["diagnosis_accuracy"] > 0.8
    assert tuned["expected_calibration_error"] < 0.06
    assert tuned["intervals"]["top1"][0] < summary["top1"] < tuned["intervals"]["top1"][1]
    assert [line["image_weight"] for line in plain["sweep"]] == [0.5, 0.6, 0.7, 0.8, 0.9, 1]
    assert plain["sweep"][0]["precision_at_10"] == pytest.approx(plain["precision_at_10"], abs=0.01)
    assert (client.collections()[0]["tuned"], client.collections()[0]["descriptors"]) == (False, ["v"])
    stored = "select avg(relevant[1]::int)::float8 from cbidr.evaluation_queries where variant = 'tune'"
    assert one(db, stored) == pytest.approx(client.evaluations()[0]["top1"])
    assert "precision_at_3" in summary


def test_from_the_command_line(db, url, client, tmp_path, monkeypatch):
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    create_labelled(db, 40)
    files = ["--report", tmp_path / "report.html", "--queries", tmp_path / "queries.csv"]
    summary = cbidr_json("evaluate", "cases", "--split-column", "Side", *files)
    assert (summary["split"], summary["queries"]) == ("column side", 20)
    with (tmp_path / "queries.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {int(row["id"]) for row in rows} == {id for (id,) in db.execute("select id from cases where side = 'Test'")}
    assert {row["label"] for row in rows} == {"'=benign", *LABELS[1:]}
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;malignant" in page and "<b>" not in page
    assert page.count("<img") == page.count('<img src="data:') == 4

    first = next(row for row in rows if row["id"] == "1")["results"].strip("[]").split(", ")
    judged = tmp_path / "judged.csv"
    judged.write_text(f"Query;Result;Relevant\n1;{first[0]};no\n1;{first[1]};2\n")
    summary = cbidr_json("evaluate", "cases", "--split-column", "side", "--relevance", judged)
    assert [summary[key] for key in ("queries", "top1", "top5", "map_at_10")] == [1, 0, 1, 0.5]
    assert "too few" in summary["notes"][-1]
    judged.write_text("query,result\n1,999\n")
    assert "line 2: '999' names no rows" in error_of("evaluate", "cases", "--relevance", judged)
    assert cbidr("evaluate", "cases", "--seed", 3).stdout == cbidr("evaluate", "cases", "--seed", 3).stdout


def test_wrong_options(db, url, client):
    create_labelled(db, 6)
    wrong = [
        ("evaluate", {"folds": 1}, "22023", "folds"),
        ("evaluate", {"folds": 2.5}, "22023", "2.5"),
        ("evaluate", {"fold": 2}, "22023", "fold"),
        ("evaluate", {"folds": 2, "test_fraction": 0.2}, "22023", "do not go together"),
        ("evaluate", {"split_column": "half"}, "42703", "half"),
        ("evaluate", {"descriptors": ["sift"]}, "42704", "sift"),
        ("evaluate", {"relevance": [[1, "a"]]}, "22023", "relevance"),
        ("evaluate", {"relevance": [[1, 999]]}, "P0002", "999"),
        ("train", {}, "22023", "method"),
        ("train", {"method": "magic"}, "22023", "magic"),
        ("train", {"method": "probe", "as": "v"}, "22023", '"v"'),
    ]
    for job, options, sqlstate, naming in wrong:
        with refused(sqlstate, naming):
            client.submit("cases", job, options)
    for job in ("evaluate", "tune"):
        with refused("22000", "10 labelled"):
            finished(client, url, job)


def test_a_fold_too_small_to_tune_keeps_the_plain_settings(db, url, client):
    create_labelled(db, 11)
    summary = finished(client, url, "evaluate", tune=True)
    assert "too small to tune" in summary["notes"][0]
