"""The operator benchmark's tables, each with the queries to ask of it."""

import csv
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector.psycopg import register_vector
from scipy.spatial.distance import cdist, pdist

from benchmarks import cases
from benchmarks.cases import Columns
from benchmarks.crops import Embeddings
from cbidr_sql.client import Client

Vectors = NDArray[np.float32]
Query = dict[str, Any]

SKIN_CATEGORIES = [
    "smoke", "drink", "background_father", "background_mother", "pesticide", "gender", "skin_cancer_history",
    "cancer_history", "has_piped_water", "has_sewage_system", "fitspatrick", "region", "itch", "grew", "hurt",
    "changed", "bleed", "elevation",
]  # fmt: skip
SKIN_EDGES = {"age": [48, 58, 66, 75], "diameter_1": [6, 9, 12, 17]}
LABELS = ["a", "b", "c", "d"]
ROWS_A_PATIENT = 4
COPIES = 100
PAIRED_ROWS = 2000  # the plain join is quadratic


@dataclass(frozen=True)
class Table:
    name: str
    vectors: Vectors
    columns: Columns
    asked_vectors: Vectors
    asked_columns: Columns
    coding: dict[str, Any]
    roles: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.vectors)

    @property
    def old_rows(self) -> int:
        """Those of the growing table before a tenth more arrive. Any more, and the worker would rebuild the index."""
        return self.rows - self.rows // 11

    @cached_property
    def pair_radius(self) -> float:
        """It holds 100 pairs."""
        return float(np.sort(pdist(self.vectors[:PAIRED_ROWS]))[99:101].mean())

    def clinical(self, n: int) -> Query:
        return {name: values[n] for name, (_, values) in self.asked_columns.items()}

    def query(self, n: int) -> Query:
        """The parameters of every statement."""
        random = np.random.default_rng(n)
        clinical = self.clinical(n)
        ids = random.choice(self.rows, 50, replace=False).tolist()
        return clinical | {
            "v": self.asked_vectors[n],
            "clinical": json.dumps(clinical),
            "id": min(ids, key=lambda id: sum(self.columns[name][1][id] is None for name in clinical)),
            "relevant": ids[:5],
            "irrelevant": ids[5:10],
            "radius": float(np.quantile(cdist(self.asked_vectors[n : n + 1], self.vectors[:2000]), 0.001)),
        }

    def sample(self, share: float) -> str:
        """Random ids, as an array's text: psycopg would take longer over a list than some queries do."""
        ids = np.random.default_rng(0).choice(self.rows, max(round(share * self.rows), 1), replace=False)
        return "{" + ",".join(map(str, np.sort(ids))) + "}"


def skin_columns(data: Path, rows: int, seed: int, unknowns: bool) -> Columns:
    """Each is drawn by itself, so that nearly every profile is distinct."""
    with (data / "skin-lesions" / "metadata.csv").open() as file:
        lesions = list(csv.DictReader(file))
    random = np.random.default_rng(seed)
    columns: Columns = {}
    for name in [*SKIN_CATEGORIES, *SKIN_EDGES]:
        type, read = ("float8", float) if name in SKIN_EDGES else ("text", str)
        values = [read(lesion[name]) if lesion[name] else None for lesion in lesions if unknowns or lesion[name]]
        columns[name] = (type, [values[n] for n in random.integers(len(values), size=rows)])
    return columns


def leading_components(table: Table, dimensions: int) -> Table:
    sample = table.vectors[:10_000]
    centre = sample.mean(axis=0)
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre)).eigenvectors[:, ::-1][:, :dimensions].copy()

    def reduced(vectors: Vectors) -> Vectors:
        components: Vectors = vectors @ axes - centre @ axes
        components /= np.linalg.norm(components, axis=1, keepdims=True)
        return components

    return replace(table, vectors=reduced(table.vectors), asked_vectors=reduced(table.asked_vectors))


def labelled(table: Table) -> Table:
    """Labels and concepts are arbitrary: the time does not depend on them."""
    random = np.random.default_rng(3)
    patients = np.arange(table.rows) // ROWS_A_PATIENT
    tags = random.zipf(1.5, (table.rows, 3)).clip(max=50).tolist()
    more: Columns = {
        "patient": ("int4", patients.tolist()),
        "label": ("text", random.choice(LABELS, table.rows)[patients].tolist()),
        "concepts": ("text[]", [[f"C{tag}" for tag in set(own)] for own in tags]),
    }
    return replace(table, columns=table.columns | more, roles={name: name for name in more})


def make(kind: str, embeddings: Embeddings, rows: int, data: Path) -> Table:
    asked = len(embeddings.queries)
    table = Table(
        f"{kind}_{rows}", embeddings.stored[:rows], cases.columns_of(cases.clinical(rows, seed=1)),
        embeddings.queries, cases.columns_of(cases.clinical(asked, seed=2, unknown_share=0)), cases.CODING,
    )  # fmt: skip
    match kind:
        case "d128" | "d384":
            return leading_components(table, int(kind[1:]))
        case "skin":
            coding: dict[str, Any] = dict.fromkeys(SKIN_CATEGORIES, "category")
            return replace(
                table,
                columns=skin_columns(data, rows, seed=1, unknowns=True),
                asked_columns=skin_columns(data, asked, seed=2, unknowns=False),
                coding=coding | {name: {"edges": edges} for name, edges in SKIN_EDGES.items()},
            )
        case "duplicates":
            return replace(table, vectors=table.vectors[np.random.default_rng(4).permutation(rows) // COPIES])
        case "labelled":
            return labelled(table)
    return table


def connect(url: str) -> psycopg.Connection[Any]:
    connection = psycopg.connect(url, autocommit=True)
    register_vector(connection)
    return connection


def load(url: str, table: Table, rows: int) -> None:
    """Its first `rows`, unless it is there already."""
    with connect(url) as connection:
        if connection.execute("select from pg_class where oid = to_regclass(%s)", [table.name]).rowcount:
            return
        with connection.transaction():
            cases.create(connection, table.name, table.vectors.shape[1], table.columns)
            cases.copy(connection, table.name, table.vectors, table.columns, range(rows))
            Client(connection).attach(
                table.name, embedding="v", clinical=list(table.coding), coding=table.coding, **table.roles
            )
            if table.roles:  # spares the worker an association under every distance
                connection.execute("""select cbidr.configure(%s, '{"distances": ["euclidean"]}')""", [table.name])
        cases.settle(connection, url)


def drop(url: str, table: Table) -> None:
    with connect(url) as connection:
        connection.execute("select cbidr.detach(oid) from pg_class where oid = to_regclass(%s)", [table.name])
        connection.execute(f"drop table if exists {table.name}")
