"""Keeps a collection's association and its ELM current. The background job and evaluation's folds share this."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from pgvector import Vector
from psycopg.types.json import Jsonb

from extractor_worker.engine import Engine, cores
from extractor_worker.learning import elm
from extractor_worker.learning.cases import Floats, Ids
from extractor_worker.material import MAX_TRAINING_ROWS, Material

SAMPLE = 3_000  # rows of an association run
MAX_CLASSES = 500


def associate(material: Material, *, anyway: bool = False, at_most: int | None = None) -> bool:
    """Start a round if one is due, and measure the parameters that it lacks. True once it has them all."""
    engine, collection = material.engine, material.collection
    if engine.call("open_meta_learner", collection) or anyway:
        rows = material.rows(0, SAMPLE)
        digest = hashlib.sha256(repr([(row.id, row.label, row.patient) for row in rows]).encode()).hexdigest()
        engine.call("start_round", collection, [] if material.cases(rows).shortage() else [r.id for r in rows], digest)

    patience = engine.connection.execute("show lock_timeout").fetchall()[0]  # a locked table must not hold the lane

    def measure(parameter: Any) -> None:
        with Engine(engine.url) as own:
            own.connection.execute("select set_config('lock_timeout', %s, false)", patience)
            own.call("measure_parameter", collection, *parameter)

    wanted = engine.rows("unmeasured", collection)
    with ThreadPoolExecutor(cores()) as pool:
        return len(list(pool.map(measure, wanted[:at_most]))) == len(wanted)


def learn(material: Material, *, anyway: bool = False) -> bool:
    """Train the ELM if the policy says so, and tell whether it did.

    It does when the association has changed, when enough labels are new, and when a learned row is gone or changed.
    """
    engine, collection = material.engine, material.collection
    with engine.connection.transaction():
        engine.call("lock_upkeep", collection)  # no row changes between being read and being noted as learned
        query = """
            select l.learned_for, l.sample <> '{}' as enough, m.parameters, m.tensors from meta_learners l
            left join models m on m.collection = l.collection and m.kind = 'elm' and m.in_use where l.collection = %s"""
        state = engine.connection.execute(query, [collection], binary=True).fetchone()
        if state is None:  # all rows have gone meanwhile
            return False
        now, before = engine.call("learning_for", collection), state.learned_for or {}
        query = "select label, features from learned where collection = %s and stale"
        stale = engine.connection.execute(query, [collection]).fetchall()
        new = engine.rows("unlearned", collection, max(MAX_TRAINING_ROWS, now["relearn_after"]))
        due = anyway or stale or len(new) >= now["relearn_after"] or now["association"] != before.get("association")
        trained = True
        if not state.enough or not now["descriptors"]:
            engine.call("drop_elm", collection)
        elif state.parameters is None or now["descriptors"] != before.get("descriptors") or _outgrown(state, new):
            _start(material, now["descriptors"])
        elif due and (new or stale):
            _update(material, state.parameters, elm.Elm.from_bytes(bytes(state.tensors)), new, stale)
        else:
            trained = False
        engine.call(
            "note_learning", collection, Jsonb(now), len(engine.rows("unlearned", collection, now["relearn_after"]))
        )
    return trained


def _outgrown(state: Any, new: Sequence[Any]) -> bool:
    """Features that were chosen on a small batch are chosen again when the rows have doubled."""
    first: int = state.parameters["first_batch"]
    return first < MAX_TRAINING_ROWS / 2 and sum(state.parameters["counts"]) + len(new) >= 2 * first


def _side_by_side(material: Material, descriptors: Sequence[int], ids: Ids) -> tuple[Floats, list[tuple[int, int]]]:
    """All features, and each one's descriptor and index from 1."""
    known = {descriptor.id: descriptor for descriptor in material.descriptors.values()}
    parts = [
        np.broadcast_to(material.vectors(known[id].name, ids), (len(ids), known[id].dimensions)) for id in descriptors
    ]
    return np.hstack(parts), [(id, index + 1) for id in descriptors for index in range(known[id].dimensions)]


def _start(material: Material, descriptors: Sequence[int]) -> None:
    material.engine.call("drop_elm", material.collection)
    ready = {row.id for row in material.engine.rows("unlearned", material.collection, None)}
    cases = material.cases([row for row in material.rows(0) if row.id in ready])
    values, places = _side_by_side(material, descriptors, cases.ids)
    described = np.flatnonzero(~np.isnan(values).all(axis=1))
    cases, values = cases.take(described), values[described]
    if cases.shortage():
        material.engine.call("start_round", material.collection, [], None)
        return
    made = elm.start(values, cases.labels, len(cases.classes), cases.patients)
    chosen = made.selection
    features = [
        {"descriptor": places[column][0], "index": places[column][1], "mean": mean, "scale": scale}
        for column, mean, scale in zip(chosen.columns, chosen.mean.tolist(), chosen.scale.tolist(), strict=True)
    ]
    parameters = {
        "inputs": sorted({feature["descriptor"] for feature in features}), "features": features,
        "classes": cases.classes, "counts": np.bincount(cases.labels, minlength=len(cases.classes)).tolist(),
        "ridge": made.ridge, "sharpness": made.sharpness, "first_batch": len(cases),
        "right": made.right, "asked": len(cases),
    }  # fmt: skip
    lines = chosen.standardise(values[:, chosen.columns]).astype(np.float32).tolist()
    rows = zip(cases.ids.tolist(), (cases.classes[label] for label in cases.labels), lines, strict=True)
    _store(material, parameters, made.elm, list(rows), anew=True)


def _update(
    material: Material, parameters: dict[str, Any], machine: elm.Elm, new: Sequence[Any], stale: Sequence[Any]
) -> None:
    features, classes = parameters["features"], list(parameters["classes"])
    counts = Counter(dict(zip(classes, parameters["counts"], strict=True)))
    if gone := [row for row in stale if row.features]:
        lines = np.array([row.features for row in gone], np.float32)
        machine = machine.updated(lines, np.array([classes.index(row.label) for row in gone]), len(classes), -1)
        counts.subtract(row.label for row in gone)

    values, places = _side_by_side(material, parameters["inputs"], np.array([row.id for row in new], np.int64))
    columns = np.array([places.index((feature["descriptor"], feature["index"])) for feature in features])
    chosen = elm.Selection(columns, *(np.array([feature[key] for feature in features]) for key in ("mean", "scale")))
    lines = chosen.standardise(values[:, columns]).astype(np.float32)
    classes = list(dict.fromkeys(classes + [row.label for row in new]))[:MAX_CLASSES]
    usable = ~np.isnan(values).all(axis=1) & np.array([row.label in classes for row in new], bool)
    labels = np.array([classes.index(row.label) for row, used in zip(new, usable, strict=True) if used], np.intp)
    # Each row is predicted before it is learned, which keeps the error ratio honest.
    right = int((machine.scores(lines[usable]).argmax(axis=1) == labels).sum())
    machine = machine.updated(lines[usable], labels, len(classes))
    counts.update(classes[label] for label in labels)

    living = [n for n, label in enumerate(classes) if counts[label] > 0]
    if len(living) < 2:
        material.engine.call("reset_meta_learner", material.collection)
        return
    parameters |= {
        "classes": [classes[n] for n in living], "counts": [counts[classes[n]] for n in living],
        "right": parameters["right"] + right, "asked": parameters["asked"] + len(labels),
    }  # fmt: skip
    rows = [(r.id, r.label, line if used else None) for r, line, used in zip(new, lines.tolist(), usable, strict=True)]
    machine = elm.Elm(machine.hidden, machine.inverse, machine.outputs[:, living])
    _store(material, parameters, machine, rows, anew=False)


def _store(material: Material, parameters: dict[str, Any], machine: elm.Elm, rows: list[Any], *, anew: bool) -> None:
    material.engine.call(
        "store_elm", material.collection, Jsonb(parameters), machine.to_bytes(),
        list(map(Vector, machine.hidden)), list(map(Vector, machine.outputs.T)),
        Jsonb([dict(zip(("id", "label", "features"), row, strict=True)) for row in rows]), anew,
    )  # fmt: skip
