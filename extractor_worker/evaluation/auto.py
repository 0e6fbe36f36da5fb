"""The meta-learner against each single parameter, and its policy of retraining against retraining always."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import psycopg
from psycopg import sql

from cbidr_sql.client import Client, Opinion
from extractor_worker import meta_learner
from extractor_worker.evaluation.folding import Evaluation
from extractor_worker.evaluation.metrics import interval
from extractor_worker.evaluation.scratch import Scratch, scratch, unless_absent
from extractor_worker.reporting import Report, within

MAX_QUERIES = 1_800  # in all folds; each is asked under every parameter
CHUNKS = 20
POLICY_ROWS = 800
POLICY_QUERIES = 120

Sides = tuple[Sequence[Any], Sequence[Any]]


def measure(evaluation: Evaluation, folds: Sequence[Sides], report: Report) -> dict[str, Any] | None:
    """None if no fold has enough labels to learn from."""
    answers: list[dict[str, Any]] = []
    for n, (kept, held_out) in enumerate(folds):
        sides = kept, [row for row in held_out if row.label is not None][: -(-MAX_QUERIES // len(folds))]
        share = within(report, 0.8 * n / len(folds), 0.8 * (n + 1) / len(folds), f"fold {n + 1} of {len(folds)}: ")
        answers += evaluation.resumed(("auto", sides), partial(_compare, evaluation, sides, share)) if sides[1] else []
    if not answers:
        return None
    kept, held_out = folds[0]
    sides = [r for r in kept if r.label is not None], [r for r in held_out if r.label is not None][:POLICY_QUERIES]
    policy = evaluation.resumed(("policy", sides), partial(_grow, evaluation, sides, within(report, 0.8, 1)))
    return _summary(evaluation, answers) | {"retraining": policy}


@contextmanager
def _fold(evaluation: Evaluation, sides: Sides) -> Iterator[Scratch]:
    material, distances = evaluation.material, defaultdict(list)
    for parameter in material.engine.rows("parameters", material.collection):
        distances[parameter.name].append(parameter.distance)
    with scratch(material, evaluation.job, *sides) as fold:
        for name, own in distances.items():
            fold.add(name, partial(material.vectors, name), own)
        yield fold


def _opinion(client: Client, fold: Scratch, n: int, k: int, **parameter: Any) -> Opinion | None:
    def ask() -> list[Opinion | None]:
        with client.connection.transaction():  # an error must not end the caller's
            return [client.opinion(fold.table, like_upload=fold.uploads[n], k=k, **parameter)]

    return next(iter(unless_absent(ask)), None)


def _compare(evaluation: Evaluation, sides: Sides, report: Report) -> list[dict[str, Any]]:
    """For each query and way: whether the majority is right, and whether the nearest is."""
    k, labels = evaluation.job.options.get("k", 10), {row.id: row.label for row in sides[0]}
    with _fold(evaluation, sides) as fold:
        report(0, "associating")
        meta_learner.associate(fold.material)
        meta_learner.learn(fold.material)
        engine, collection = fold.material.engine, fold.material.collection
        table = [row for row in engine.rows("associations_of", collection) if row.label is not None]
        if engine.call("elm_of", collection).id is None:
            return []
        names = {f"{row.descriptor}, {row.distance}": (row.descriptor, row.distance) for row in table}
        (overall,) = {f"{row.descriptor}, {row.distance}" for row in table if row.best_overall}
        chosen = {row.label: f"{row.descriptor}, {row.distance}" for row in table if row.chosen}
        plain = {row.label: f"{row.descriptor}, {row.distance}" for row in table if row.best}

        def question(client: Client, n: int) -> dict[str, Any]:
            truth = sides[1][n].label

            def hits(opinion: Opinion | None) -> list[bool]:
                return [opinion.label == truth, labels[opinion.ids[0]] == truth] if opinion else [False, False]

            singles = {
                name: hits(_opinion(client, fold, n, k, descriptor=descriptor, distance=distance))
                for name, (descriptor, distance) in names.items()
            }
            auto = _opinion(client, fold, n, k)
            predicted = auto.predicted if auto else None
            diagnoses = unless_absent(client.diagnose, fold.table, like_upload=fold.uploads[n], k=1, descriptor="auto")
            ways = {
                "auto": hits(auto),
                "auto_with_true_class": singles[chosen.get(truth, overall)],
                "auto_by_plain_rule": singles[plain.get(predicted, overall)],
                "plain_rule_with_true_class": singles[plain.get(truth, overall)],
                "best_on_training_side": singles[overall],
                "elm": [predicted == truth] * 2,
                "diagnose": [bool(diagnoses) and diagnoses[0].label == truth] * 2,
            }
            row = sides[1][n]
            return {
                "patient": row.patient or f"row {row.id}",
                "singles": singles,
                "ways": ways,
                "certainty": auto and auto.certainty,
            }

        return fold.ask(question, lambda share: report(0.5 + share / 2, "searching"))


def _summary(evaluation: Evaluation, answers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    patients = [answer["patient"] for answer in answers]

    def figures(group: str, name: str) -> dict[str, Any]:
        hits = np.array([answer[group].get(name, [False, False]) for answer in answers], float)
        return {
            "accuracy": hits[:, 0].mean(),
            "interval": interval(hits[:, 0], patients, evaluation.seed),
            "top1": hits[:, 1].mean(),
        }

    singles = [
        {"parameter": name} | figures("singles", name)
        for name in dict.fromkeys(n for a in answers for n in a["singles"])
    ]
    query = "select name from extractors where module = 'networks'"
    networks = {name for (name,) in evaluation.material.engine.connection.execute(query)}
    classic = [single for single in singles if single["parameter"].partition(", ")[0] not in networks]
    ways = {name: figures("ways", name) for name in answers[0]["ways"]}
    for name, among, pick in [
        ("best_single", singles, max),
        ("best_classic", classic, max),
        ("worst_single", singles, min),
    ]:
        if among:  # with hindsight, for each figure by itself
            ways[name] = pick(among, key=lambda single: single["accuracy"]) | {"top1": pick(s["top1"] for s in among)}
    certainties = [answer["certainty"] for answer in answers if answer["certainty"] is not None]
    return {
        "queries": len(answers),
        "ways": ways,
        "parameters": singles,
        "mean_certainty": float(np.mean(certainties or [0])),
    }


def _grow(evaluation: Evaluation, sides: Sides, report: Report) -> dict[str, Any] | None:
    """A quarter of the labels come first, and the rest in chunks. After each, the association is made anew."""
    kept = [sides[0][n] for n in np.random.default_rng(evaluation.seed).permutation(len(sides[0]))[:POLICY_ROWS]]
    first = len(kept) // 4
    if first < 15 or not sides[1]:
        return None
    chunks = [kept[:first], *([kept[n] for n in part] for part in np.array_split(range(first, len(kept)), CHUNKS))]
    retrains, changes, policy, always = 0, 0, [], []
    with _fold(evaluation, ([row._replace(label=None) for row in kept], sides[1])) as fold:
        engine, material, client = fold.material.engine, fold.material, Client(fold.material.engine.connection)
        update = sql.SQL(
            "update {} s set label = given.label "
            "from unnest(%s::bigint[], %s::text[]) given(id, label) where s.id = given.id"
        )

        def accuracy() -> float:
            k = evaluation.job.options.get("k", 10)
            asked = [(row.label, _opinion(client, fold, n, k)) for n, row in enumerate(sides[1])]
            return sum(bool(opinion and opinion.label == label) for label, opinion in asked) / len(sides[1])

        association: dict[str, Any] = {}
        for number, chunk in enumerate(chunks):
            engine.connection.execute(
                update.format(sql.SQL(fold.table)), [[r.id for r in chunk], [r.label for r in chunk]]
            )
            material.settle(within(report, number / len(chunks), number / len(chunks)))
            report(number / len(chunks), f"chunk {number} of {CHUNKS}")
            meta_learner.associate(material, anyway=True)
            retrained = meta_learner.learn(material)
            if engine.call("elm_of", material.collection).id is None:
                return None
            before, association = association, engine.call("association", material.collection)
            if number:
                retrains += retrained
                changes += association != before
                policy.append(accuracy())
                with engine.connection.transaction() as trial:
                    always.append(
                        policy[-1] if retrained or not meta_learner.learn(material, anyway=True) else accuracy()
                    )
                    raise psycopg.Rollback(trial)
    return {
        "chunks": CHUNKS, "rows": len(kept), "queries": len(sides[1]),
        "retrains": retrains, "association_changes": changes,
        "accuracy": float(np.mean(policy)), "accuracy_retraining_always": float(np.mean(always)),
    }  # fmt: skip
