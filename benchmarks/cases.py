"""The search benchmark's collection: real embeddings, with six made-up clinical attributes as in the paper."""

import subprocess
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector.psycopg import register_vector

from cbidr_sql.client import Client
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
UNKNOWN = -1
UNKNOWN_SHARE = 0.05


def clinical(rows: int, seed: int, unknown_share: float = UNKNOWN_SHARE) -> NDArray[np.int8]:
    """A line for each attribute."""
    random = np.random.default_rng(seed)
    codes = np.stack([random.choice(len(shares), rows, p=shares) for shares in ATTRIBUTES.values()])
    return np.where(random.random(codes.shape) < unknown_share, UNKNOWN, codes).astype(np.int8)


def load(
    connection: psycopg.Connection[Any],
    url: str,
    table: str,
    vectors: NDArray[np.float32],
    codes: NDArray[np.int8],
) -> None:
    """One table serves both sides: the plain query reads it, and cbidr is attached to it."""
    register_vector(connection)
    columns = ", ".join(f"{name} int2" for name in ATTRIBUTES)
    connection.execute(
        f"create table {table} (id int8 primary key, {columns}, v vector({vectors.shape[1]}) storage plain)"
    )
    with connection.cursor().copy(f"copy {table} from stdin (format binary)") as copy:
        copy.set_types(["int8", *["int2"] * len(ATTRIBUTES), "vector"])
        for id, (vector, values) in enumerate(zip(vectors, codes.T.tolist(), strict=True)):
            copy.write_row([id, *(None if value == UNKNOWN else value for value in values), vector])
    coding = dict.fromkeys(ATTRIBUTES, "category")
    Client(connection).attach(table, embedding="v", clinical=list(ATTRIBUTES), coding=coding)
    subprocess.run([*WORKER_COMMAND, "--drain", f"--database={url}"], check=True)
    connection.execute("vacuum analyze")
    connection.execute("checkpoint")
