"""One variant in one fold: learn from the training side, then ask SQL about each held-out row."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from psycopg.types.json import Jsonb

from cbidr_sql.client import Client
from extractor_worker import candidates, methods
from extractor_worker.candidates import Candidate
from extractor_worker.evaluation.metrics import normalised
from extractor_worker.evaluation.scratch import Scratch, scratch, unless_absent
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import calibration
from extractor_worker.learning.cases import MIN_PATIENTS, Cases
from extractor_worker.material import MAX_TRAINING_ROWS, Material
from extractor_worker.reporting import Report, within
from extractor_worker.tuning import fusing, searching

SWEEP = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # the paper's image weights, and the image alone
FUSION_SWEEP = tuple(n / 10 for n in range(11))
FUSION_SWEEP_ROWS = 40_000  # queries times rows, in a fold
TUNE = "tune"  # the variant that runs tune inside each fold
FUSION = "fusion"  # the variant that searches by the collection's criteria


@dataclass(frozen=True)
class Learned:
    """A fold's descriptors, its settings, and what to tell of both."""

    descriptors: dict[str, Candidate]
    setting: dict[str, Any]
    told: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """What all folds share. `fusion` is the collection's. `inputs` and `rivals` are those that tune would have."""

    job: Job
    material: Material
    fusion: dict[str, Any] | None
    depth: int
    seed: int
    inputs: Sequence[str] = ()
    rivals: Sequence[str] = ()
    trained: dict[tuple[str, bytes], Candidate] = field(default_factory=dict)

    def resumed(self, what: object, work: Callable[[], Any]) -> Any:
        """The work's JSON, from a checkpoint if the job has got this far before."""
        engine, key = self.material.engine, hashlib.sha256(repr(what).encode()).hexdigest()
        if not (state := engine.call("checkpoint", self.job.id, key)):
            state = json.dumps(work()).encode()
            engine.call("save_checkpoint", self.job.id, key, state)
        return json.loads(state)

    def run(
        self,
        variant: str,
        kept: Sequence[Any],
        held_out: Sequence[Any],
        relevant: Sequence[set[int]],
        sweep: int,
        report: Report,
    ) -> dict[str, Any]:
        """The fold's answers, as JSON. The first `sweep` queries also rank every row, and try other weights."""
        with scratch(self.material, self.job, kept, held_out) as fold:
            cases = fold.material.cases(fold.material.rows(self.seed, MAX_TRAINING_ROWS, labelled=self.by_label))
            learned = self._learn(variant, cases, within(report, 0, 0.5))
            self.install(fold, learned, cases)
            criteria = learned.setting["criteria"] if variant == FUSION else []
            answers = fold.ask(
                lambda client, n: self._ask(client, fold, n, criteria, relevant[n], sweeps=n < sweep),
                lambda share: report(0.5 + share / 2, "searching"),
            )
        return {"chosen": learned.setting | learned.told, "answers": answers}

    @property
    def by_label(self) -> bool:
        return "relevance" not in self.job.options

    def tuning_inputs(self) -> list[str]:
        """The untrained descriptors that tune would have. By default it adds some if the collection's tune did."""
        adds = self.job.options.get("add", self.material.tuned.get("add", True))
        return list(
            dict.fromkeys(candidates.frozen_inputs(self.material) + searching.worth_adding(self.material) * adds)
        )

    def candidate(self, name: str, cases: Cases, report: Report) -> Candidate:
        """Nothing that was trained on all rows' labels is reused."""
        descriptor = self.material.descriptors.get(name)
        if not (descriptor and methods.can_retrain(descriptor.recipe)):
            return candidates.frozen(self.material, name)
        key = name, cases.ids.tobytes()
        if key not in self.trained:
            recipe = dict(descriptor.recipe)
            try:
                taught = methods.cases_to_learn(self.material, recipe, self.seed, cases)
            except JobFailed as shortage:
                raise JobFailed(f"a fold is too small to learn from: {shortage}") from None
            self.trained[key] = methods.of(recipe).train(self.material, taught, recipe, self.job, name, report)
        return self.trained[key]

    def install(self, fold: Scratch, learned: Learned, cases: Cases) -> None:
        engine, setting = fold.material.engine, learned.setting
        ids = {
            name: fold.add(name, candidate.vectors, [self.material.distance_of(name)])
            for name, candidate in learned.descriptors.items()
        }
        engine.call("apply_tuning", fold.material.collection, Jsonb(setting))
        name = setting["descriptor"]
        if "criteria" not in setting and self.material.distance_of(name) == "euclidean":
            factors = setting.get("attribute_weights") or [attribute.weight for attribute in cases.attributes]
            cases = cases.labelled().having(learned.descriptors[name].vectors)
            fit = (
                None
                if cases.shortage()
                else calibration.fit(cases, learned.descriptors[name].trials(cases, self.seed), factors)
            )
            engine.call("store_calibration", ids[name], Jsonb({"fit": fit, "factors": factors}))

    def _learn(self, variant: str, cases: Cases, report: Report) -> Learned:
        material = self.material
        plain: dict[str, Any] = {"weights": material.facts["untuned"]["weights"]}

        def learned(names: Sequence[str], setting: dict[str, Any], **told: Any) -> Learned:
            made = {name: self.candidate(name, cases, report) for name in names}
            return Learned(made, {"descriptor": names[0]} | setting, told)

        if variant not in (TUNE, FUSION):
            return learned([variant], plain)
        if fusion := self.fusion:
            if variant == TUNE and cases.patient_count >= MIN_PATIENTS:
                made = {name: self.candidate(name, cases, report) for name in fusing.rivals(material, fusion)}
                relevance = self.job.options.get("relevance")
                fusion = fusing.tune(material, fusion, cases, made, relevance, self.seed, report)[0]
            return learned(fusing.descriptors_of(fusion), plain | fusion)
        if cases.labelled().shortage():  # tune would refuse, and the collection would stay as it is
            name = material.default if material.default in self.inputs else self.inputs[0]
            return learned([name], plain, too_small=True)
        others = {name: self.candidate(name, cases, report) for name in self.rivals}
        cases = material.described(cases.labelled(), self.inputs)
        choice, candidate = searching.tune(material, cases, self.inputs, others, self.seed, report)
        told = {"inputs": candidate.model.inputs if candidate.model else []}
        return Learned({choice.descriptor: candidate}, searching.as_setting(choice), told)

    def _ask(
        self, client: Client, fold: Scratch, n: int, swept: list[dict[str, Any]], relevant: set[int], *, sweeps: bool
    ) -> dict[str, Any]:
        query: dict[str, Any] = {"like_upload": fold.uploads[n]}
        rows = len(fold.kept)

        def found(k: int, weights: list[float] | None = None) -> list[int]:
            return [match.id for match in unless_absent(client.search, fold.table, k=k, weights=weights, **query)]

        def fused(criteria: list[dict[str, Any]]) -> list[float] | None:
            order = [row.id for row in unless_absent(client.fuse, fold.table, criteria, k=rows, **query)]
            figures = normalised(order, relevant, rows)
            return figures and [figures[2], len(relevant.intersection(order[:10])) / 10]

        order = found(rows if sweeps else self.depth)
        answer: dict[str, Any] = {
            "results": order[: self.depth],
            "probabilities": {r.label: r.probability for r in unless_absent(client.diagnose, fold.table, k=1, **query)},
            "sweep": [found(10, [weight, 1 - weight]) for weight in SWEEP] if sweeps else None,
            "normalised": normalised(order, relevant, rows) if sweeps else None,
            "fusion_sweep": None,
        }
        if sweeps and swept and n < max(FUSION_SWEEP_ROWS // rows, 10):
            answer["fusion_sweep"] = {
                name: [fused(criteria) for criteria in line] for name, line in _swept(swept).items()
            }
        return answer


def _swept(criteria: Sequence[dict[str, Any]]) -> dict[str, list[list[dict[str, Any]]]]:
    """Each criterion's weight from 0 to 1, while the others share the rest as before. Of two, the first will do."""
    lines = {}
    for own in criteria[: 1 if len(criteria) == 2 else None]:
        others = [other for other in criteria if other is not own]
        if rest := sum(other.get("weight", 1) for other in others):
            lines[own["descriptor"]] = [
                [own | {"weight": weight}, *(o | {"weight": (1 - weight) * o.get("weight", 1) / rest} for o in others)]
                for weight in FUSION_SWEEP
            ]
    return lines
