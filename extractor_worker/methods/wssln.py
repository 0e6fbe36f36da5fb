"""Lung CT similarity learned without labels: pair networks, and embeddings that agree with them."""

from typing import Any

import numpy as np
import torch

from extractor_worker.candidates import Model, parameters_of
from extractor_worker.extractors.lung.encoders import DIMENSIONS, PARTS
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import loop
from extractor_worker.learning.wssln import training
from extractor_worker.material import Material
from extractor_worker.reporting import Report, within
from extractor_worker.training.slices import read_slices
from extractor_worker.training.teaching import progress_of

LONGEST_NAME = 63  # bytes: a descriptor is a column of the collection's view


def run(material: Material, name: str, recipe: dict[str, Any], job: Job, report: Report) -> dict[str, Any]:
    """Stores both embeddings and the pair networks as `name`, and each embedding alone under a suffix."""
    names = {"both": name} | {part: f"{name}_{part}" for part in PARTS}
    untrained = [taken for taken, descriptor in material.descriptors.items() if descriptor.recipe is None]
    for called in names.values():
        if len(called.encode()) > LONGEST_NAME or called in untrained:
            raise JobFailed(f'a descriptor cannot be called "{called}"; give another name as option "as"')
    if material.facts["image"] is None:
        raise JobFailed("wssln training needs images")

    engine, options = material.engine, training.DEFAULTS | recipe
    slices = read_slices(material, options["side"], options.get("seed", 0), within(report, 0, 0.1))
    progress = progress_of(engine, job, "", slices.ids.tobytes(), within(report, 0.1, 0.95))
    networks = training.train(slices.views, slices.places, options, progress)

    job.report(engine, 0.95, "storing")
    with engine.connection.transaction():
        for part, called in names.items():
            _model(networks, recipe | {"part": part}).store(material, called)
    material.settle(within(report, 0.95, 1))  # searches change over only when every row has it
    if recipe.get("use", True):
        engine.call("use_descriptor", material.collection, name, "use" in recipe)
    return {
        "descriptor": name,
        "version": material.descriptors[name].version,
        "parts": [names[part] for part in PARTS],
        "in_use": engine.call("is_in_use", material.collection, name),
        "trained_on": len(slices.ids),
        "series": len(set(slices.places.series.tolist())),
        "left_out": slices.left_out,
    }


def _model(networks: torch.nn.ModuleDict, recipe: dict[str, Any]) -> Model:
    part, options = recipe["part"], training.DEFAULTS | recipe
    tensors = loop.to_bytes(networks.state_dict() if part == "both" else networks[part].state_dict(prefix=f"{part}."))
    parameters = parameters_of("lung.trained", DIMENSIONS * (len(PARTS) if part == "both" else 1), tensors)
    # It saw no row's label, so calibration and tune may judge it on every row.
    labels_seen = np.array([], np.int64)
    return Model(recipe, [], parameters | {key: options[key] for key in ("side", "size", "part")}, tensors, labels_seen)
