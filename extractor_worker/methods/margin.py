"""A network fine-tuned with margin loss."""

import hashlib
from typing import Any

import numpy as np

from extractor_worker.candidates import Candidate, Model, from_images, parameters_of
from extractor_worker.extractors import weights
from extractor_worker.extractors.networks import SIDE
from extractor_worker.extractors.steps import Crops, Square
from extractor_worker.extractors.torch_networks import Backbone
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import margin
from extractor_worker.learning.cases import Cases
from extractor_worker.material import Material, Report, within

DEFAULTS = {"backbone": "mobilenetv2", "epochs": 50, "patch_epochs": 50, "holdout": 1 / 6}
CROPS_AN_IMAGE = 4


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    if material.facts["image"] is None:
        raise JobFailed("margin training needs images")
    options: dict[str, Any] = DEFAULTS | recipe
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
    parameters = parameters_of("networks", dimensions, tensors) | {"weights": name}
    return from_images(material, Model(recipe, [], parameters, tensors, taught.ids), report)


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
