"""What the methods cnn, sae and dbn share: from a collection's mammograms to a trained descriptor."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cbidr_sql.images.picture import Display
from cbidr_sql.sources.decoder import Step
from extractor_worker.candidates import Candidate, Model, on_those_left_out, parameters_of
from extractor_worker.extractors.mammogram import deep
from extractor_worker.extractors.mammogram.networks import Convolutional, Stack
from extractor_worker.extractors.mammogram.steps import NETWORK_SIDE
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import loop
from extractor_worker.learning.cases import Cases, Floats, Ids
from extractor_worker.learning.deep_features import Lesson
from extractor_worker.material import BATCH, Material, stacked
from extractor_worker.reporting import Report, within
from extractor_worker.training.teaching import progress_of, without_holdout

SIZES = {"small": [128, 128, 128], "medium": [1000, 500, 250], "paper": [7000, 3000, 1000]}
LEAST_PICTURES = 10

# An evaluation trains for each fold, and preparing the images would take longer than that.
_pictures: WeakKeyDictionary[Material, dict[Step, dict[int, Display | None]]] = WeakKeyDictionary()


class Design(NamedTuple):
    """`shape` is what the extractor must know of the network. `options` is the recipe with the method's defaults."""

    learn: Callable[[Lesson], Convolutional | Stack]
    shape: dict[str, Any]
    options: dict[str, Any]


def layered(learn: Callable[..., Stack], options: dict[str, Any]) -> Design:
    """A network that is pre-trained layer by layer."""
    layers = SIZES[options["sizes"]]
    return Design(partial(learn, sizes=layers, layer_epochs=options["layer_epochs"]), {"layers": layers}, options)


def train(
    design: Design, material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report
) -> Candidate:
    learn, shape, options = design
    if material.facts["image"] is None:
        raise JobFailed(f"{recipe['method']} training needs images")
    shape = shape | {"equalised": options.get("dsihe", False)}
    step, settings = deep.step(shape), loop.Settings.among({"weight_decay": 0.0} | options)
    taught = without_holdout(cases, options["holdout"], settings.seed)
    pictures = _read(material, step, taught.ids, within(report, 0, 0.2))
    taught = taught.take(np.isin(taught.ids, list(pictures)))
    if len(taught) < LEAST_PICTURES:
        what = "a lesion" if "finder" in shape else "something to see"
        raise JobFailed(f"it takes {LEAST_PICTURES} images with {what}; there are {len(taught)}")
    examples = taught.ids.tobytes() + taught.labels.tobytes()
    progress = progress_of(material.engine, job, key, examples, within(report, 0.2, 1))
    network = learn(Lesson(list(pictures.values()), taught.labels, options["epochs"], settings, progress))

    # In half precision, the paper's 139 million weights stay below the size of a value that pg_dump can write.
    tensors = loop.to_bytes(network.half().state_dict())
    parameters = parameters_of("mammogram.deep", network.dimensions, tensors) | shape

    def vectors(ids: Ids) -> Floats:
        extractor, inputs = deep.make(parameters, tensors), _read(material, step, ids, within(report, 1, 1))
        listed = list(inputs.values())
        lines = [line for n in range(0, len(listed), BATCH) for line in extractor.describe(listed[n : n + BATCH])]
        return stacked(dict(zip(inputs, lines, strict=True)), ids)

    return on_those_left_out(vectors, taught.ids, Model(recipe, [], parameters, tensors, taught.ids))


def _read(material: Material, step: Step, ids: Ids, report: Report) -> dict[int, Display]:
    """In the order of `ids`, less those for which the step gives nothing."""
    known = _pictures.setdefault(material, {}).setdefault(step, {})
    if missing := [id for id in ids.tolist() if id not in known]:
        read = material.pictures(np.array(missing), step, (NETWORK_SIDE, NETWORK_SIDE), report)
        known |= {id: picture if picture.any() else None for id, picture in zip(missing, read, strict=True)}
    return {id: picture for id in ids.tolist() if (picture := known[id]) is not None}
