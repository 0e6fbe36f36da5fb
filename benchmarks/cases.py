"""The search benchmark's collection: real embeddings, with six made-up clinical attributes as in the paper."""

import subprocess
from collections.abc import Iterable
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector.psycopg import register_vector

from cbidr_sql.client.startup import WORKER_COMMAND

# How often each category occurs. They are drawn independently of each other and of the image.
ATTRIBUTES = {
    "age_group": [0.1, 0.2, 0.3, 0.25, 0.15],
    "sex": [0.55, 0.45],
    "smoker": [0.5, 0.3, 0.2],
    "alcohol": [0.45, 0.35, 0.2],
    "sun": [0.6, 0.4],
    "site": [0.3, 0.25, 0.15, 0.12, 0.1, 0.08],
}
CODING = dict.fromkeys(ATTRIBUTES, "category")
UNKNOWN = -1
UNKNOWN_SHARE = 0.05

Columns = dict[str, tuple[str, list[Any]]]  # each one's type and values


def clinical(rows: int, seed: int, unknown_share: float = UNKNOWN_SHARE) -> NDArray[np.int8]:
    """A line for each attribute."""
    random = np.random.default_rng(seed)
    codes = np.stack([random.choice(len(shares), rows, p=shares) for shares in ATTRIBUTES.values()])
    return np.where(random.random(codes.shape) < unknown_share, UNKNOWN, codes).astype(np.int8)


def columns_of(codes: NDArray[np.int8]) -> Columns:
    lines = zip(ATTRIBUTES, codes.tolist(), strict=True)
    return {name: ("int2", [None if code == UNKNOWN else code for code in line]) for name, line in lines}


def create(connection: psycopg.Connection[Any], table: str, dimensions: int, columns: Columns) -> None:
    register_vector(connection)
    declared = "".join(f"{name} {type}, " for name, (type, _) in columns.items())
    storage = "plain" if dimensions <= 2000 else "external"  # what fits a page
    connection.execute(
        f"create table {table} (id int8 primary key, {declared}v vector({dimensions}) storage {storage})"
    )


def copy(
    connection: psycopg.Connection[Any], table: str, vectors: NDArray[np.float32], columns: Columns, ids: Iterable[int]
) -> None:
    """A row's id is its place among the vectors."""
    with connection.cursor().copy(f"copy {table} from stdin (format binary)") as rows:
        rows.set_types(["int8", *(type for type, _ in columns.values()), "vector"])
        for id in ids:
            rows.write_row([id, *(values[id] for _, values in columns.values()), vectors[id]])


def settle(connection: psycopg.Connection[Any], url: str) -> None:
    subprocess.run([*WORKER_COMMAND, "--drain", f"--database={url}"], check=True)
    connection.execute("vacuum analyze")
    connection.execute("checkpoint")
