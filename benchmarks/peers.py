"""The other ways to the same answer. Each takes (vector, clinical codes) and gives the top ids and scores."""

from collections.abc import Callable, Iterable
from typing import Any

import faiss
import numpy as np
import psycopg
from numpy.typing import NDArray

from benchmarks import plain
from benchmarks.cases import ATTRIBUTES, UNKNOWN
from benchmarks.tables import Table

K = 10
AT_ONCE = 20_000  # rows
PANORAMA_LEVELS = 16
Floats = NDArray[np.floating[Any]]
Codes = NDArray[np.int8]
Answer = tuple[list[int], list[float]]
Way = Callable[[Floats, Codes], Answer]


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


class Clinical:
    def __init__(self, codes: Codes) -> None:
        self.codes = codes
        self.unknowns = (codes == UNKNOWN).sum(axis=0, dtype=np.float32)

    def distances(self, query: Codes) -> Floats:
        differing: Floats = (self.codes != query[:, None]).sum(axis=0, dtype=np.int8) - self.unknowns / 2
        return differing


def exact_distances(stored: Floats, queries: Floats) -> Floats:
    """In float64, a line for each query."""
    queries = queries.astype(np.float64)
    distances = np.empty((len(queries), len(stored)))
    for start in range(0, len(stored), AT_ONCE):
        rows = stored[start : start + AT_ONCE].astype(np.float64)
        squares = (queries**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1) - 2 * queries @ rows.T
        distances[:, start : start + AT_ONCE] = np.sqrt(np.maximum(squares, 0))
    return distances


def numpy_search(stored: Floats, clinical: Clinical) -> Way:
    vectors = np.array(stored)
    squares = np.einsum("ij,ij->i", vectors, vectors)

    def search(vector: Floats, query: Codes) -> Answer:
        image = np.sqrt(np.maximum(squares - 2 * (vectors @ vector) + vector @ vector, 0))
        return top(closeness(image, clinical.distances(query)))

    return search


def flat(stored: Floats) -> Any:
    index = faiss.IndexFlatL2(stored.shape[1])
    index.add(stored)
    return index


def panorama(stored: Floats) -> Any:
    """It prunes by the leading components, so it gets the vectors on their principal axes."""
    dimensions = stored.shape[1]
    pruning = faiss.IndexFlatL2Panorama(dimensions, PANORAMA_LEVELS, 512)
    index = faiss.IndexPreTransform(faiss.PCAMatrix(dimensions, dimensions), pruning)
    index.train(stored[:AT_ONCE])
    for start in range(0, len(stored), AT_ONCE):
        index.add(stored[start : start + AT_ONCE])
    return index


def faiss_search(index: Any, clinical: Clinical) -> Way:
    """The paper's way: Faiss gives every distance, and NumPy does TOPSIS."""

    def search(vector: Floats, query: Codes) -> Answer:
        squares, order = index.search(vector[None], index.ntotal)
        image = np.empty(index.ntotal, np.float32)
        image[order[0]] = np.sqrt(squares[0])
        return top(closeness(image, clinical.distances(query)))

    return search


def faiss_knn(index: Any) -> Way:
    def knn(vector: Floats, _: Codes) -> Answer:
        squares, ids = index.search(vector[None], K)
        return ids[0].tolist(), np.sqrt(squares[0]).tolist()

    return knn


def hnsw_knn(connection: psycopg.Connection[Any], table: str, dimensions: int) -> Way:
    """With pgvector's default settings for the build. Above 2,000 dimensions it takes only half precision."""
    type = "vector" if dimensions <= 2000 else "halfvec"
    column = "v" if type == "vector" else f"(v::halfvec({dimensions}))"
    with connection.transaction():
        connection.execute("set local maintenance_work_mem = '7GB'")
        connection.execute(f"create index if not exists {table}_hnsw on {table} using hnsw ({column} {type}_l2_ops)")
    statement = f"select id, {column} <-> %b::{type} from {table} order by 2 limit {K}"
    return lambda vector, _: answer(connection.execute(statement, [vector]))


def plain_sql_search(connection: psycopg.Connection[Any], table: Table) -> Way:
    statement = plain.search(table)
    return lambda vector, query: answer(connection.execute(statement, {"v": vector} | named(query)))


def named(query: Codes) -> dict[str, Any]:
    return dict(zip(ATTRIBUTES, query.tolist(), strict=True))


def answer(rows: Iterable[tuple[int, float]]) -> Answer:
    ids, values = zip(*rows, strict=True)
    return list(ids), list(values)
