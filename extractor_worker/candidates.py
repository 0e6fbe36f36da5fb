"""Descriptors as candidates: frozen, trained now, or trained before. Jobs and folds share these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from extractor_worker import extractors
from extractor_worker.describing import model_of
from extractor_worker.learning import probe
from extractor_worker.learning.cases import Cases, Floats, Ids
from extractor_worker.learning.scoring import Trial, inner_splits, trial
from extractor_worker.material import Material, stacked
from extractor_worker.reporting import Report, within


@dataclass(frozen=True)
class Model:
    """What `cbidr_engine.add_trained` stores."""

    recipe: dict[str, Any]
    inputs: list[str]
    parameters: dict[str, Any]
    tensors: bytes
    trained_on: Ids

    def store(self, material: Material, name: str) -> int:
        engine, collection = material.engine, material.collection
        with engine.connection.transaction():  # no other version of an input takes over in between
            engine.call("lock_upkeep", collection)
            engine.call("lock_collection", collection)
            for input in self.inputs:
                material.version_read(input)
            return int(
                engine.call(
                    "add_trained", collection, name, Jsonb(self.recipe), self.inputs,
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


def frozen_inputs(material: Material) -> list[str]:
    """The untrained descriptors that read what the default one does. A probe cannot mix images and embeddings."""
    reads = material.descriptors[material.default].reads
    return [name for name, descriptor in material.untrained.items() if descriptor.reads == reads]


def parameters_of(module: str, dimensions: int, tensors: bytes) -> dict[str, Any]:
    return {"module": module, "dimensions": dimensions, "digest": extractors.digest(tensors)}


def on_those_left_out(vectors: Callable[[Ids], Floats], trained_on: Ids, model: Model | None = None) -> Candidate:
    def trials(cases: Cases, seed: int) -> list[Trial]:
        unseen = ~np.isin(cases.patients, cases.patients[np.isin(cases.ids, trained_on)])
        lines = vectors(cases.ids)
        present = ~np.isnan(lines[:, 0])
        splits = [(kept[present[kept]], asked[(unseen & present)[asked]]) for kept, asked in inner_splits(cases, seed)]
        return [trial(split, lines[split[0]], lines[split[1]]) for split in splits if all(map(len, split))]

    return Candidate(vectors, trials, model)


def from_images(material: Material, model: Model, report: Report) -> Candidate:
    """A model that is not stored, and that reads images. Its vectors are computed when asked for."""
    computed: dict[int, Floats] = {}

    def vectors(ids: Ids) -> Floats:
        if missing := [id for id in ids.tolist() if id not in computed]:
            extractor = extractors.make(model.parameters["module"], model.parameters, model.tensors)
            computed.update(material.compute(extractor, missing, within(report, 1, 1)))
        return stacked(computed, ids)

    return on_those_left_out(vectors, model.trained_on, model)


def of_probe(material: Material, fitted: probe.Probe, inputs: list[str], model: Model | None = None) -> Candidate:
    def given(ids: Ids) -> list[Floats]:
        return [material.vectors(name, ids) for name in inputs]

    return Candidate(
        lambda ids: fitted.describe(given(ids)),
        lambda cases, seed: probe.trials(fitted, cases, given(cases.ids), seed),
        model,
    )


def stored(material: Material, name: str) -> Candidate:
    """A descriptor as the collection has it."""
    descriptor = material.descriptors[name]
    if descriptor.recipe is None:
        return frozen(material, name)
    if descriptor.recipe["method"] != "probe":
        return on_those_left_out(lambda ids: material.vectors(name, ids), material.trained_on(name))
    models = {row.descriptor: row.model for row in material.engine.rows("extractors_for", material.collection)}
    names = {other.id: other.name for other in material.descriptors.values()}
    fitted = probe.Probe.from_bytes(model_of(material.engine, models[descriptor.id]))
    return of_probe(material, fitted, [names[id] for id in descriptor.inputs])
