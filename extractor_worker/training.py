"""Descriptors as candidates: frozen, trained now, or trained before. Jobs and folds share these."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from psycopg import sql
from psycopg.types.json import Jsonb

from extractor_worker import extractors
from extractor_worker.describing import model_of
from extractor_worker.extractors import weights
from extractor_worker.extractors.networks import SIDE
from extractor_worker.extractors.steps import Crops, Square
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import attribute_weights, probe, tuning
from extractor_worker.learning.cases import Cases, Floats, Ids
from extractor_worker.learning.scoring import Trial, inner_splits, trial
from extractor_worker.material import Material, Report, stacked, within

TUNED = "tuned"  # the name of the probe that tune trains
ADDED_BY_TUNE = ("dinov2_layers", "efficientnet_b0")
MARGIN_DEFAULTS = {"backbone": "mobilenetv2", "epochs": 50, "patch_epochs": 50, "holdout": 1 / 6}
CROPS_AN_IMAGE = 4


@dataclass(frozen=True)
class Model:
    """What `cbidr_engine.add_trained` stores."""

    recipe: dict[str, Any]
    inputs: list[str]
    parameters: dict[str, Any]
    tensors: bytes
    trained_on: Ids

    def store(self, material: Material, name: str) -> int:
        return int(
            material.engine.call(
                "add_trained", material.collection, name, Jsonb(self.recipe), self.inputs,
                Jsonb(self.parameters), self.tensors, self.trained_on.tolist(),
            )
        )  # fmt: skip


@dataclass(frozen=True)
class Candidate:
    """`trials` gives distances for queries among the cases that this descriptor was not trained on."""

    vectors: Callable[[Ids], Floats]
    trials: Callable[[Cases, int], list[Trial]]
    model: Model | None = None


def frozen(material: Material, name: str) -> Candidate:
    def trials(cases: Cases, seed: int) -> list[Trial]:
        vectors = material.vectors(name, cases.ids)
        return [trial(split, vectors[split[0]], vectors[split[1]]) for split in inner_splits(cases, seed)]

    return Candidate(lambda ids: material.vectors(name, ids), trials)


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
        return _probe(
            material, probe.Probe.from_bytes(model_of(material.engine, model)), [names[id] for id in descriptor.inputs]
        )
    query = sql.SQL("select array(select id from {})").format(
        sql.SQL(material.engine.call("store", "trained", descriptor.id))
    )
    trained_on = np.array(material.engine.connection.execute(query).fetchall()[0][0], np.int64)
    return _on_those_left_out(lambda ids: material.vectors(name, ids), trained_on)


def frozen_inputs(material: Material) -> list[str]:
    """The untrained descriptors that read what the default one does. A probe cannot mix images and embeddings."""
    descriptors = material.descriptors
    reads = descriptors[material.default].reads
    return [name for name, descriptor in descriptors.items() if descriptor.recipe is None and descriptor.reads == reads]


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    """`key` names this training's checkpoint among the job's."""
    if recipe["method"] == "probe":
        report(0, "training the probe")
        return train_probe(material, cases, recipe)
    return _train_margin(material, cases, recipe, job, key, report)


def train_probe(material: Material, cases: Cases, recipe: dict[str, Any]) -> Candidate:
    fitted, settings = probe.fit(
        cases, {name: material.vectors(name, cases.ids) for name in recipe["inputs"]}, recipe.get("seed", 0)
    )
    inputs, tensors = list(settings.shares), fitted.to_bytes()
    dimensions = fitted.describe([material.vectors(name, cases.ids[:1]) for name in inputs]).shape[1]
    model = Model(recipe, inputs, _parameters("probe", dimensions, tensors), tensors, cases.ids)
    return _probe(material, fitted, inputs, model)


def _parameters(module: str, dimensions: int, tensors: bytes) -> dict[str, Any]:
    return {"module": module, "dimensions": dimensions, "digest": hashlib.sha256(tensors).hexdigest()[:24]}


def _probe(material: Material, fitted: probe.Probe, inputs: list[str], model: Model | None = None) -> Candidate:
    def given(ids: Ids) -> list[Floats]:
        return [material.vectors(name, ids) for name in inputs]

    return Candidate(
        lambda ids: fitted.describe(given(ids)),
        lambda cases, seed: probe.trials(fitted, cases, given(cases.ids), seed),
        model,
    )


def _on_those_left_out(vectors: Callable[[Ids], Floats], trained_on: Ids, model: Model | None = None) -> Candidate:
    def trials(cases: Cases, seed: int) -> list[Trial]:
        unseen = ~np.isin(cases.patients, cases.patients[np.isin(cases.ids, trained_on)])
        lines = vectors(cases.ids)
        splits = [(kept, held_out[unseen[held_out]]) for kept, held_out in inner_splits(cases, seed)]
        return [trial(split, lines[split[0]], lines[split[1]]) for split in splits if len(split[1])]

    return Candidate(vectors, trials, model)


def _train_margin(
    material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report
) -> Candidate:
    from extractor_worker.extractors.torch_networks import Backbone
    from extractor_worker.learning import margin

    if material.facts["image"] is None:
        raise JobFailed("margin training needs images")
    options: dict[str, Any] = MARGIN_DEFAULTS | recipe
    settings = margin.Settings(
        **{name: options[name] for name in margin.Settings.__dataclass_fields__ if name in options}
    )
    patients = np.random.default_rng(settings.seed).permutation(np.unique(cases.patients))
    taught = cases.take(np.isin(cases.patients, patients[round(len(patients) * options["holdout"]) :]))
    reading, square = within(report, 0, 0.02), (SIDE, SIDE, 3)
    stages = [
        margin.Stage(
            "whole images",
            material.pictures(taught.ids, Square(SIDE), (1, *square), reading),
            taught.labels,
            options["epochs"],
        )
    ]
    if options["patch_epochs"]:
        if "patches" in options:
            patches, labelled = _patches_of(material, taught, options["patches"], settings.seed)
            pictures = patches.pictures(labelled.ids, Square(SIDE), (1, *square), reading)
        else:
            labelled = taught
            pictures = material.pictures(
                taught.ids, Crops(SIDE, CROPS_AN_IMAGE, settings.seed), (CROPS_AN_IMAGE, *square), reading
            )
        stages.insert(0, margin.Stage("patches", pictures, labelled.labels, options["patch_epochs"]))

    engine = material.engine
    query = "select options->>'weights', dimensions from extractors where name = %s"
    name, dimensions = engine.connection.execute(query, [options["backbone"]]).fetchall()[0]
    # A checkpoint of other cases is not resumed: it may have seen those that are now left out.
    key += hashlib.sha256(taught.ids.tobytes() + taught.labels.tobytes()).hexdigest()[:16]
    tensors = margin.train(
        Backbone(name, str(weights.find(name)), SIDE), stages, settings, within(report, 0.02, 1),
        lambda state: engine.call("save_checkpoint", job.id, key, state), engine.call("checkpoint", job.id, key),
    )  # fmt: skip
    parameters = _parameters("networks", dimensions, tensors) | {"weights": name}
    computed: dict[int, Floats] = {}

    def vectors(ids: Ids) -> Floats:
        if missing := [id for id in ids.tolist() if id not in computed]:
            extractor = extractors.make("networks", parameters, tensors)
            computed.update(material.compute(extractor, missing, within(report, 1, 1)))
        return stacked(computed, ids)

    return _on_those_left_out(vectors, taught.ids, Model(recipe, [], parameters, tensors, taught.ids))


def _patches_of(material: Material, taught: Cases, collection: int, seed: int) -> tuple[Material, Cases]:
    """The other collection's labelled patches, less those of this one's patients that training must not see."""
    patches = Material(material.engine, collection)
    if None in (patches.facts["patient"], material.facts["patient"], patches.facts["image"]):
        raise JobFailed(
            "both collections need images and a patient column, so that no left-out patient's patch is trained on"
        )
    own, seen = material.rows(seed, 2**31 - 1, labelled=False), set(taught.ids.tolist())
    barred = {row.patient for row in own} - {row.patient for row in own if row.id in seen} | {None}
    rows = [row for row in patches.rows(seed, 100_000) if row.patient not in barred]
    return patches, patches.described(patches.cases(rows), [patches.default])


def tune(
    material: Material, cases: Cases, inputs: Sequence[str], others: Mapping[str, Candidate], seed: int, report: Report
) -> tuple[tuning.Choice, Candidate]:
    """Chooses among the frozen `inputs`, a probe trained on them, and `others`. What the user configured stays."""
    configured, default = material.configured, material.default
    candidates = {name: frozen(material, name) for name in inputs} | dict(others)
    pinned = configured.get("descriptor") not in (None, TUNED)
    if not pinned:
        report(0, "training the probe")
        candidates[TUNED] = train_probe(material, cases, {"method": "probe", "inputs": list(inputs), "seed": seed})
    trials = {}
    for n, name in enumerate([default] if "descriptor" in configured else dict.fromkeys([default, *candidates])):
        report(0.5 + 0.4 * n / len(candidates), f"trying {name}")
        trials[name] = candidates[name].trials(cases, seed)
    if not trials[default]:
        raise JobFailed(f'descriptor "{default}" was trained on every patient, so nothing can be tuned for it')
    report(0.9, "weighing the attributes")
    weighted_by_hand = any("weight" in attribute.coding for attribute in cases.attributes)
    learned = None if weighted_by_hand else attribute_weights.learn(cases, seed)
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
