"""The other ways to the same answer. Each takes (vector, clinical codes) and gives the top ids and scores."""

from typing import Any

import faiss
import numpy as np
import psycopg
from numpy.typing import NDArray

from benchmarks.cases import ATTRIBUTES, UNKNOWN

K = 10
Floats = NDArray[np.floating[Any]]
Codes = NDArray[np.int8]
Answer = tuple[list[int], list[float]]


def closeness(image: Floats, clinical: Floats) -> Floats:
    """TOPSIS for two costs of equal weight."""
    to_best, to_worst = np.zeros_like(image), np.zeros_like(image)
    for column in (image, clinical):
        weighted = column / np.linalg.norm(column)
        to_best += (weighted - weighted.min()) ** 2
        to_worst += (weighted - weighted.max()) ** 2
    to_best, to_worst = np.sqrt(to_best), np.sqrt(to_worst)
    scores: Floats = to_worst / (to_best + to_worst)
    return scores


def top(scores: Floats) -> Answer:
    best = np.argpartition(-scores, K)[:K]
    best = best[np.argsort(-scores[best])]
    return best.tolist(), scores[best].tolist()


class InMemory:
    def __init__(self, vectors: NDArray[np.float32], codes: Codes) -> None:
        self.vectors = vectors
        self.squares = np.einsum("ij,ij->i", vectors, vectors)
        self.codes = codes
        self.unknowns = (codes == UNKNOWN).sum(axis=0, dtype=np.float32)
        self.flat = faiss.IndexFlatL2(vectors.shape[1])
        self.flat.add(vectors)

    def clinical(self, query: Codes) -> Floats:
        differing: Floats = (self.codes != query[:, None]).sum(axis=0, dtype=np.int8) - self.unknowns / 2
        return differing

    def numpy_search(self, vector: Floats, query: Codes) -> Answer:
        image = np.sqrt(np.maximum(self.squares - 2 * (self.vectors @ vector) + vector @ vector, 0))
        return top(closeness(image, self.clinical(query)))

    def faiss_search(self, vector: Floats, query: Codes) -> Answer:
        """The paper's way: Faiss gives every distance, and NumPy does TOPSIS."""
        squares, order = self.flat.search(vector[None], len(self.vectors))
        image = np.empty(len(self.vectors), np.float32)
        image[order[0]] = np.sqrt(squares[0])
        return top(closeness(image, self.clinical(query)))

    def faiss_knn(self, vector: Floats, _: Codes) -> Answer:
        squares, ids = self.flat.search(vector[None], K)
        return ids[0].tolist(), np.sqrt(squares[0]).tolist()

    def exact_distances(self, vectors: Floats) -> Floats:
        """In float64, a line for each query."""
        queries = vectors.astype(np.float64)
        lines = []
        for part in np.array_split(self.vectors, len(self.vectors) // 10_000 + 1):
            rows = part.astype(np.float64)
            lines.append((queries**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1) - 2 * queries @ rows.T)
        distances: Floats = np.sqrt(np.maximum(np.hstack(lines), 0))
        return distances


def plain_sql_search(connection: psycopg.Connection[Any], table: str, vector: Floats, query: Codes) -> Answer:
    terms = " + ".join(f"coalesce(({name} <> %b)::int, 0.5::float8)" for name in ATTRIBUTES)
    rows = connection.execute(
        f"""
        with measured as materialized (select id, v <-> %b as x, {terms} as y from {table}),
        spread as (
            select sqrt(sum(x * x)) as x_norm, min(x) as x_low, max(x) as x_high,
                   sqrt(sum(y * y)) as y_norm, min(y) as y_low, max(y) as y_high from measured),
        gaps as (
            select id, sqrt(((x - x_low) / x_norm) ^ 2 + ((y - y_low) / y_norm) ^ 2) as to_best,
                   sqrt(((x_high - x) / x_norm) ^ 2 + ((y_high - y) / y_norm) ^ 2) as to_worst
            from measured, spread offset 0)
        select id, to_worst / (to_best + to_worst) as score from gaps order by score desc, id limit {K}
        """,
        [vector, *query.tolist()],
    ).fetchall()
    return [id for id, _ in rows], [score for _, score in rows]
