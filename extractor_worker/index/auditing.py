"""Holds an index's numbers against the vectors. Callers hold one snapshot, in which its tables agree on the rows."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from extractor_worker.index.sketches import Doubles, Sums
from extractor_worker.index.storage import StoredIndex


class AuditedIndex(StoredIndex):
    def faults(self) -> list[tuple[str, int]]:
        if self.state.model is None:
            return []
        projection, anchors = self._projection(), self._array("anchors").astype(np.float64)
        found: Counter[str] = Counter()
        ids = np.array([row.id for row in self._select("select id from {} order by place", "slots")], np.int64)
        sums = Sums(projection.centre)
        for chunk, vectors in self._read(ids):
            offsets = projection.offsets(vectors)
            sums.add(vectors)
            query = "select place, coarse, fine from {} where id = any(%s::bigint[]) order by place"
            slots = self._select(query, "slots", chunk.tolist())
            coarse, fine = (_lines(slots, column) for column in ("coarse", "fine"))
            right = projection.sketch(offsets, self.shape.coarse, self.shape.fine)
            found["sketches that differ from their vectors"] += int(
                (_off(coarse, right[0]) | _off(fine, right[1])).sum()
            )
            blocks = np.array([slot.place for slot in slots]) // self.shape.block_rows
            found["sketches outside their block's bounds"] += self._outside(coarse, blocks, anchors)
        found["running sums that differ from a recount"] += not self._sums_hold(sums)
        return list((+found).items())

    def _outside(self, coarse: Doubles, blocks: NDArray[np.int64], anchors: Doubles) -> int:
        """See `blocks.Bounds`. Bounds stay when rows leave, so they must hold, and need not be tight."""
        numbers, of_row = np.unique(blocks, return_inverse=True)
        bounds = self._select(
            "select * from {} where block = any(%s::int[]) order by block", "bounds", numbers.tolist()
        )
        radii = np.array([bound.radius for bound in bounds])[of_row]
        outside = np.zeros(len(coarse), bool)
        for sign, column in ((1, "near"), (-1, "far")):
            lowest, doubled_centres = np.hsplit(_lines(bounds, column)[of_row], [len(anchors)])
            facing = anchors * np.r_[np.ones(anchors.shape[1] - 1), sign]
            outside |= (sign * ((coarse**2).sum(axis=1, keepdims=True) - 2 * coarse @ facing.T) < lowest).any(axis=1)
            outside |= np.linalg.norm(coarse + sign * doubled_centres / 2, axis=1) > radii
        return int(outside.sum())

    def _sums_hold(self, recount: Sums) -> bool:
        """The tolerances grow with all that was ever added or taken away, as the rounding does."""
        query = "select * from indexes where descriptor = %s"
        stored = self.engine.connection.execute(query, [self.descriptor], binary=True).fetchall()[0]
        rows, sums, squares = recount.rows, recount.offsets, recount.squares
        reach = 1e-9 * np.sqrt((rows + stored.churned_rows) * stored.churned_squares)
        mean = sums / max(rows, 1)
        return bool(
            stored.rows == rows
            and stored.shortest <= (1 + 1e-9) * recount.shortest
            and stored.longest >= (1 - 1e-9) * recount.longest
            and np.allclose(stored.sums, sums, rtol=0, atol=reach)
            and np.allclose(stored.mean.to_numpy(), mean, rtol=1e-6, atol=reach / max(rows, 1) + 1e-25)
            and abs(stored.squares - squares) <= 1e-9 * stored.churned_squares
            and abs(stored.scatter - (squares - rows * mean @ mean)) <= 1e-8 * stored.churned_squares
        )

    def _select(self, query: str, kind: str, *values: Any) -> list[Any]:
        return self.engine.connection.execute(sql.SQL(query).format(self._table(kind)), values, binary=True).fetchall()


def _lines(rows: list[Any], column: str) -> Doubles:
    return np.stack([getattr(row, column).to_numpy() for row in rows]).astype(np.float64)


def _off(stored: Doubles, right: Doubles) -> NDArray[np.bool_]:
    """By more than half precision's rounding."""
    off: NDArray[np.bool_] = np.linalg.norm(stored - right, axis=1) > 1e-3 * np.linalg.norm(right, axis=1) + 1e-5
    return off
