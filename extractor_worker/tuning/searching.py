"""Choosing the descriptor and the weights that a collection is searched by."""

from collections.abc import Mapping, Sequence
from typing import Any

from extractor_worker.candidates import Candidate, frozen
from extractor_worker.jobs import JobFailed
from extractor_worker.learning import attribute_weights, tuning
from extractor_worker.learning.cases import Cases
from extractor_worker.material import Material
from extractor_worker.methods import probe
from extractor_worker.reporting import Report

TUNED = "tuned"  # the name of the probe that tune trains
ADDED_BY_TUNE = ("dinov2_layers", "efficientnet_b0")


def tune(
    material: Material, cases: Cases, inputs: Sequence[str], others: Mapping[str, Candidate], seed: int, report: Report
) -> tuple[tuning.Choice, Candidate]:
    """Chooses among the frozen `inputs`, a probe trained on them, and `others`. What the user configured stays."""
    configured, default = material.configured, material.default
    candidates = {name: frozen(material, name) for name in inputs} | dict(others)
    pinned = configured.get("descriptor") not in (None, TUNED)
    if not pinned:
        report(0, "training the probe")
        candidates[TUNED] = probe.fit(material, cases, {"method": "probe", "inputs": list(inputs), "seed": seed})
    trials = {}
    for n, name in enumerate([default] if "descriptor" in configured else dict.fromkeys([default, *candidates])):
        report(0.5 + 0.4 * n / len(candidates), f"trying {name}")
        trials[name] = candidates[name].trials(cases, seed)
    if not trials[default]:
        raise JobFailed(f'descriptor "{default}" was trained on every patient, so nothing can be tuned for it')
    report(0.9, "weighing the attributes")
    learned = attribute_weights.learn_unless_given(cases, seed)
    fixed = configured["weights"][0] / sum(configured["weights"]) if "weights" in configured else None
    choice = tuning.choose(cases, trials, learned, fixed)
    return choice, candidates[choice.descriptor]


def as_setting(choice: tuning.Choice) -> dict[str, Any]:
    """What `cbidr_engine.apply_tuning` takes."""
    weights = [choice.image_weight, round(1 - choice.image_weight, 12)]
    return {"descriptor": choice.descriptor, "weights": weights, "attribute_weights": choice.attribute_weights}


def worth_adding(material: Material) -> list[str]:
    """The pretrained descriptors that tune tries besides the collection's own."""
    reads = material.descriptors[material.default].reads
    return list(ADDED_BY_TUNE) if reads == "image" and material.configured.get("descriptor") in (None, TUNED) else []


def rivals(material: Material) -> list[str]:
    """The user's trained descriptors that tune compares: the fine-tuned networks, and the default one."""
    default = material.default
    return [
        name
        for name, descriptor in material.descriptors.items()
        if descriptor.recipe and name != TUNED and (descriptor.recipe["method"] == "margin" or name == default)
    ]
