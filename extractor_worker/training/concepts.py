"""The two recipes of Jacutprakart et al. (2021) that fine-tune a network on a collection's concepts."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from extractor_worker.candidates import Candidate, Model, from_images, parameters_of
from extractor_worker.extractors import weights
from extractor_worker.extractors.networks import SIDE
from extractor_worker.extractors.steps import Square
from extractor_worker.extractors.torch_networks import Backbone, Classifiers
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import loop, multilabel
from extractor_worker.learning.cases import Floats, Rows
from extractor_worker.learning.tagging import TaggedCases, thresholds_by_type
from extractor_worker.material import Material, scratch_array
from extractor_worker.reporting import Report, within
from extractor_worker.training.teaching import progress_of, without_holdout

DEFAULTS = {"recipe": "retrieval", "backbone": "densenet121", "holdout": 0.2, "weight_decay": 0, "unit_length": True}
RECIPES: dict[str, dict[str, Any]] = {
    "retrieval": {"head_epochs": 15, "epochs": 13, "learning_rate": 1e-3, "slowing": 1},
    "classification": {"head_epochs": 60, "epochs": 20, "learning_rate": 1e-4, "slowing": 0.1},
}
NAMED_TYPES = 5  # the commonest; all others share a model
OTHER = "other"


def train(
    material: Material, cases: TaggedCases, recipe: dict[str, Any], job: Job, key: str, report: Report
) -> Candidate:
    if material.facts["image"] is None:
        raise JobFailed("fine-tuning needs images; the recipe head learns from stored descriptors")
    options: dict[str, Any] = DEFAULTS | RECIPES[recipe.get("recipe", "retrieval")] | recipe
    settings, classifies = loop.Settings.among(options), options["recipe"] == "classification"
    is_taught = np.isin(cases.ids, without_holdout(cases, options["holdout"], settings.seed).ids)
    taught, left_out = cases.take(is_taught), cases.take(~is_taught)
    if classifies and not len(left_out):
        raise JobFailed(f"holdout {options['holdout']} leaves no patient to choose the thresholds on")
    names, types = _types(material, taught) if classifies else ([OTHER], np.zeros(len(cases.classes), np.intp))

    query = "select options, dimensions from extractors where name = %s"
    network, dimensions = material.engine.connection.execute(query, [options["backbone"]]).fetchall()[0]
    side = network.get("side", SIDE)
    backbone = Backbone(network["weights"], str(weights.find(network["weights"])), side)
    model = Classifiers(backbone, np.bincount(types).tolist())

    def maps_of(own: TaggedCases, share: Report) -> Floats:
        pictures = material.pictures(own.ids, Square(side), (side, side, 3), within(share, 0, 0.1))
        return multilabel.frozen_maps(model, pictures, partial(scratch_array, np.float32), within(share, 0.1, 1))

    marks = [taught.marks[:, :-1][:, types == n].astype(np.float32) for n in range(len(names))]
    examples = b"".join(array.tobytes() for array in [taught.ids, types, taught.marks])
    multilabel.train(
        model,
        maps_of(taught, within(report, 0, 0.2)),
        marks,
        multilabel.Phases(options["head_epochs"], options["epochs"], options["slowing"]),
        settings,
        progress_of(material.engine, job, key, examples, within(report, 0.2, 0.95)),
    )

    if classifies:
        probabilities = np.empty((len(left_out), len(types)), np.float32)
        order = np.argsort(types, kind="stable")  # of the model's outputs
        probabilities[:, order] = multilabel.probabilities(model, maps_of(left_out, within(report, 0.95, 1)))
        thresholds = thresholds_by_type(left_out, probabilities, types)
        model.keep([threshold is not None for threshold in thresholds])
        kept = [n for n in order.tolist() if thresholds[types[n]] is not None]
        tensors, dimensions = loop.to_bytes(model.state_dict()), len(kept)
        own = {
            "unit": False,
            "branches": [head.out_features for head in model.heads],
            "concepts": [cases.classes[n] for n in kept],
            "thresholds": [thresholds[types[n]] for n in kept],
            "told": {
                "thresholds": {name: value for name, value in zip(names, thresholds, strict=True) if value},
                "dropped_types": [name for name, value in zip(names, thresholds, strict=True) if not value],
            },
        }
    else:
        tensors, own = loop.to_bytes(model.tuned_network().state_dict()), {"unit": options["unit_length"]}
    parameters = parameters_of("networks", dimensions, tensors) | network | own
    return from_images(material, Model(recipe, [], parameters, tensors, taught.ids), report)


def _types(material: Material, cases: TaggedCases) -> tuple[Sequence[str], Rows]:
    """The types that get a model, and each concept's. One that the vocabulary lacks goes by its column, as in `a=b`."""
    query = "select concept, semantic_type from vocabulary where collection = %s and concept = any(%s)"
    listed = dict(material.engine.connection.execute(query, [material.collection, list(cases.classes)]).fetchall())
    types = [listed.get(c) or (c.partition("=")[0] if "=" in c[1:] else OTHER) for c in cases.classes]
    uses: Counter[str] = Counter()
    for own, count in zip(types, cases.marks[:, :-1].sum(axis=0).tolist(), strict=True):
        uses[own] += count
    named = [name for name, _ in uses.most_common() if name != OTHER][:NAMED_TYPES]
    names = named + [OTHER] * (len(named) < len(uses))
    return names, np.array([names.index(own if own in named else OTHER) for own in types], np.intp)
