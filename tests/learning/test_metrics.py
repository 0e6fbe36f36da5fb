"""The figures, on answers worked out on paper."""

import numpy as np
import pytest

from extractor_worker.evaluation import metrics


def test_retrieval():
    marks = metrics.marks_of([[True, False, True], [False] * 5 + [True], []], 10)
    values = metrics.retrieval(marks, np.array([2, 50, 0]), [3, 10])
    assert values["top1"].tolist() == [True, False, False]
    assert values["top5"].tolist() == [True, False, False]
    assert values["precision_at_10"].tolist() == [0.2, 0.1, 0]
    assert values["map_at_3"] == pytest.approx([(1 + 2 / 3) / 2, 0, 0])
    assert values["map_at_10"] == pytest.approx([(1 + 2 / 3) / 2, 1 / 6 / 10, 0])


def test_diagnosis():
    def outcome(id, label, probabilities):
        return metrics.Outcome(1, id, id, label, [9], [label == "a"], 1, "a", "a", probabilities, None)

    outcomes = [outcome(n, label, {"a": 0.95, "b": 0.05}) for n, label in enumerate("aaab")]
    summary = metrics.summarise([*outcomes, outcome(4, "b", {"b": 0.6, "a": 0.4})], [10], [], False, 0)
    assert (summary["diagnosis_accuracy"], summary["majority_baseline"]) == (0.8, 0.6)
    assert summary["confusion"] == {"a": {"a": 3, "b": 0}, "b": {"a": 1, "b": 1}}
    assert summary["per_class_recall"] == {"a": 1, "b": 0.5}
    assert summary["expected_calibration_error"] == pytest.approx((4 * 0.2 + 0.4) / 5)


def test_the_bootstrap_draws_patients():
    values = np.repeat(np.arange(40) % 2, 25).astype(float)
    by_patient, by_image = (
        np.ptp(metrics.interval(values, patients, 0)) for patients in (np.arange(1000) // 25, np.arange(1000))
    )
    assert by_patient == pytest.approx(2 * 1.96 * 0.5 / np.sqrt(40), rel=0.15)
    assert by_image == pytest.approx(by_patient / 5, rel=0.2)
