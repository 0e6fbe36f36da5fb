"""One variant in one fold: learn from the training side, then ask SQL about each held-out row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from cbidr_sql.client import Client
from extractor_worker import candidates, methods, training
from extractor_worker.evaluation.scratch import Scratch, clinical_of, scratch
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import calibration
from extractor_worker.learning.cases import Cases, Floats
from extractor_worker.material import MAX_TRAINING_ROWS, Material, Report, within

SWEEP = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # the paper's image weights, and the image alone
TUNE = "tune"  # the variant that runs tune inside each fold


@dataclass(frozen=True)
class Evaluation:
    """What all folds share. `inputs` and `rivals` are those that tune would have."""

    job: Job
    material: Material
    inputs: Sequence[str]
    rivals: Sequence[str]
    depth: int
    seed: int

    def run(
        self, variant: str, kept: Sequence[Any], held_out: Sequence[Any], sweep: int, report: Report
    ) -> dict[str, Any]:
        """The fold's answers, as JSON. The first `sweep` queries are also asked at each weight of the sweep."""
        with scratch(self.material, self.job, kept, None) as plain:
            cases = plain.material.cases(plain.material.rows(self.seed, MAX_TRAINING_ROWS))
        candidate, setting, chosen = self._learn(variant, cases, within(report, 0, 0.5))
        ids, asked = (np.array([row.id for row in rows], np.int64) for rows in (kept, held_out))
        stored, queries = candidate.vectors(ids), candidate.vectors(asked)

        with scratch(self.material, self.job, kept, stored.shape[1]) as fold:
            engine, collection = fold.material.engine, fold.material.collection
            fold.fill(ids.tolist(), stored)
            engine.call("apply_tuning", collection, Jsonb(setting | {"descriptor": "v"}))
            factors = setting.get("attribute_weights") or [attribute.weight for attribute in cases.attributes]
            fit = None if cases.shortage() else calibration.fit(cases, candidate.trials(cases, self.seed), factors)
            engine.call("store_calibration", fold.material.descriptors["v"].id, Jsonb({"fit": fit, "factors": factors}))
            fold.material.settle(within(report, 0.5, 0.5))
            distance = self.material.facts["untuned"]["distance"]
            known = self.material.descriptors.get(chosen["descriptor"])
            distance = distance if known and distance in known.distances else "euclidean"
            answers = self._ask(fold, held_out, queries, distance, sweep, within(report, 0.5, 1))
        return {"chosen": chosen, "answers": answers}

    def _learn(
        self, variant: str, cases: Cases, report: Report
    ) -> tuple[candidates.Candidate, dict[str, Any], dict[str, Any]]:
        """The descriptor, the fold's settings, and what to tell of both. Nothing trained on all rows is reused."""
        material, shortage = self.material, cases.shortage()
        setting: dict[str, Any] = {"weights": material.facts["untuned"]["weights"]}
        if variant != TUNE:
            recipe = material.descriptors[variant].recipe
            if recipe is None:
                candidate = candidates.frozen(material, variant)
            elif shortage:
                raise JobFailed(f"a fold is too small to learn from: {shortage}")
            else:
                candidate = methods.of(recipe).train(material, cases, recipe, self.job, variant, report)
            return candidate, setting, {"descriptor": variant} | setting
        if shortage:  # tune would refuse, and the collection would stay as it is
            plain = material.default if material.default in self.inputs else self.inputs[0]
            return candidates.frozen(material, plain), setting, {"descriptor": plain, "too_small": True} | setting

        recipes = {name: material.descriptors[name].recipe for name in self.rivals}
        others = {
            name: methods.of(recipe).train(material, cases, recipe, self.job, name, report)
            for name, recipe in recipes.items()
        }
        choice, candidate = training.tune(self.material, cases, self.inputs, others, self.seed, report)
        setting = training.as_setting(choice)
        return candidate, setting, setting | {"inputs": candidate.model.inputs if candidate.model else []}

    def _ask(
        self, fold: Scratch, rows: Sequence[Any], vectors: Floats, distance: str, sweep: int, report: Report
    ) -> list[dict[str, Any]]:
        def question(client: Client, n: int) -> dict[str, Any]:
            query: dict[str, Any] = {"like_vector": vectors[n], "clinical": clinical_of(rows[n]), "distance": distance}

            def found(k: int, weights: list[float] | None = None) -> list[int]:
                return [match.id for match in client.search(fold.table, k=k, weights=weights, **query)]

            return {
                "id": rows[n].id,
                "results": found(self.depth),
                "probabilities": {row.label: row.probability for row in client.diagnose(fold.table, k=1, **query)},
                "sweep": [found(10, [weight, 1 - weight]) for weight in SWEEP] if n < sweep else None,
            }

        return fold.ask(question, len(rows), lambda share: report(share, "searching"))
