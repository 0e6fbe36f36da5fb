"""A network fine-tuned with margin loss."""

from typing import Any

from extractor_worker.candidates import Candidate, Model, from_images, parameters_of
from extractor_worker.extractors import weights
from extractor_worker.extractors.networks import SIDE
from extractor_worker.extractors.steps import Crops, Square
from extractor_worker.extractors.torch_networks import Backbone
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import loop, margin
from extractor_worker.learning.cases import Cases
from extractor_worker.material import Material
from extractor_worker.reporting import Report, within
from extractor_worker.training.teaching import HOLDOUT, progress_of, without_holdout

DEFAULTS = {"backbone": "mobilenetv2", "epochs": 50, "patch_epochs": 50, "holdout": HOLDOUT}
CROPS_AN_IMAGE = 4


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    if material.facts["image"] is None:
        raise JobFailed("margin training needs images")
    options: dict[str, Any] = DEFAULTS | recipe
    settings = loop.Settings.among(options)
    taught = without_holdout(cases, options["holdout"], settings.seed)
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
    progress = progress_of(engine, job, key, taught.ids.tobytes() + taught.labels.tobytes(), within(report, 0.02, 1))
    tensors = margin.train(Backbone(name, str(weights.find(name)), SIDE), stages, settings, progress)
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
