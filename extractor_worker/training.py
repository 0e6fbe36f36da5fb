"""Choosing among a collection's descriptors: what `tune` and its folds share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from psycopg import sql

from extractor_worker.candidates import Candidate, frozen, on_those_left_out
from extractor_worker.describing import model_of
from extractor_worker.jobs import JobFailed
from extractor_worker.learning import attribute_weights, tuning
from extractor_worker.learning.cases import Cases, Ids
from extractor_worker.learning.probe import Probe
from extractor_worker.material import Material, Report
from extractor_worker.methods import probe

TUNED = "tuned"  # the name of the probe that tune trains
ADDED_BY_TUNE = ("dinov2_layers", "efficientnet_b0")


def stored(material: Material, name: str) -> Candidate:
    """A descriptor as the collection has it."""
    descriptor = material.descriptors[name]
    if descriptor.recipe is None:
        return frozen(material, name)
    if descriptor.recipe["method"] == "probe":
        (model,) = (
            row.model
            for row in material.engine.rows("extractors_for", material.collection)
            if row.descriptor == descriptor.id
        )
        names = {other.id: other.name for other in material.descriptors.values()}
        return probe.candidate(
            material, Probe.from_bytes(model_of(material.engine, model)), [names[id] for id in descriptor.inputs]
        )
    return on_those_left_out(lambda ids: material.vectors(name, ids), trained_on(material, name))


def trained_on(material: Material, name: str) -> Ids:
    table = material.engine.call("store", "trained", material.descriptors[name].id)
    query = sql.SQL("select array(select id from {})").format(sql.SQL(table))
    return np.array(material.engine.connection.execute(query).fetchall()[0][0], np.int64)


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


def distance_of(material: Material, name: str) -> str:
    """What a search by this descriptor compares with. A configured distance belongs to the default one."""
    configured, known = material.facts["untuned"]["distance"], material.descriptors.get(name)
    if name == material.default and configured != "euclidean":
        return str(configured)
    return str(known.distances[0]) if known else "euclidean"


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
