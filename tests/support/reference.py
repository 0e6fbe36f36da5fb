"""What search means, as a float64 brute force over the table's rows. It shares no code with the engine."""

import datetime
import json
from bisect import bisect_right

import numpy as np
from psycopg.rows import dict_row
from scipy.spatial import distance as scipy
from scipy.special import rel_entr

DISTANCES = {
    **{name: getattr(scipy, name) for name in ("euclidean", "cityblock", "chebyshev", "canberra", "hamming")},
    "squared_euclidean": scipy.sqeuclidean,
    "cosine": lambda a, b: scipy.cosine(a, b) if a.any() and b.any() else 1,
    "braycurtis": lambda a, b: scipy.braycurtis(a, b) if a.any() or b.any() else 0,
    "jeffrey": lambda a, b: (rel_entr(a, (a + b) / 2) + rel_entr(b, (a + b) / 2)).sum(),
}


def closeness(matrix, weights):
    norms = np.sqrt((matrix**2).sum(axis=0))
    weighted = matrix / np.where(norms > 0, norms, 1) * weights / np.sum(weights)
    to_best = np.sqrt(((weighted - weighted.min(axis=0)) ** 2).sum(axis=1))
    to_worst = np.sqrt(((weighted - weighted.max(axis=0)) ** 2).sum(axis=1))
    total = to_best + to_worst
    return np.where(total > 0, to_worst / np.where(total > 0, total, 1), 1)


def term(coding, stored, query):
    if stored is None:
        return 0.5
    if coding["kind"] == "set":
        union = set(stored) | set(query)
        return 1 - len(set(stored) & set(query)) / len(union) if union else 0
    if coding["kind"] == "bits":
        return sum(a != b for a, b in zip(stored, query, strict=True))
    if edges := coding.get("edges"):
        if coding["kind"] == "date":
            edges = [datetime.date.fromisoformat(edge) for edge in edges]
        return abs(bisect_right(edges, stored) - bisect_right(edges, query)) / len(edges)
    if {stored, query} <= set(order := coding.get("order", [])):
        return abs(order.index(stored) - order.index(query)) / (len(order) - 1)
    return float(stored != query)


def rounding(query):
    return {"rtol": 1e-5, "atol": 1e-6 if query.get("distance") == "cosine" else 0}


def passes(value, condition):
    if isinstance(condition, list):
        return value in condition
    if not isinstance(condition, dict):
        return value == condition
    tests = {
        "gte": lambda x: value is not None and value >= x,
        "lte": lambda x: value is not None and value <= x,
        "ne": lambda x: value != x,
        "contains": lambda x: value is not None and set(x) <= set(value),
    }
    return all(tests[name](operand) for name, operand in condition.items())


class Reference:
    """The table `cases` as this connection sees it now. Rows count as described if the descriptor view has them."""

    def __init__(self, db):
        cursor = db.cursor(row_factory=dict_row)
        self.coding = cursor.execute("select coding from cbidr.collections").fetchone()["coding"]
        self.rows = {row["id"]: row for row in cursor.execute("select * from cases order by id")}
        described = {id for (id,) in db.execute("select id from cbidr.cases_descriptors")}
        self.vectors = {
            id: np.array(json.loads(row["v"]), np.float32).astype(np.float64)
            for id, row in self.rows.items()
            if id in described
        }

    def measure(self, like_id=None, like_vector=None, clinical=None, same_patient=False, distance=None, **_):
        """The alternatives, their two distances, and their terms."""
        own = self.rows[like_id] if like_id is not None else {}
        query = {name: own.get(name) for name in self.coding} | (clinical or {})
        query = {name: value for name, value in query.items() if value is not None}
        patient = None if same_patient else own.get("patient")
        ids = [id for id in self.vectors if id != like_id and (patient is None or self.rows[id]["patient"] != patient)]
        terms = [{name: term(self.coding[name], self.rows[id][name], query[name]) for name in query} for id in ids]
        matrix = np.zeros((len(ids), 2))
        matrix[:, 1] = [sum(value * self.coding[name]["weight"] for name, value in row.items()) for row in terms]
        vector = self.vectors[like_id] if like_id is not None else like_vector
        if vector is not None and ids:
            stored = np.stack([self.vectors[id] for id in ids])
            vector = np.float32(vector).astype(np.float64)
            if distance:
                matrix[:, 0] = [DISTANCES[distance](row, vector) for row in stored]
            else:
                matrix[:, 0] = np.linalg.norm(stored - vector, axis=1)
        return ids, matrix, terms

    def select(self, costs, k=10, among=None, filter=None, group_by=None, **_):
        """The best k ids, and all that may be returned."""
        allowed = [
            id
            for id in costs
            if (among is None or id in among)
            and all(passes(self.rows[id][name], condition) for name, condition in (filter or {}).items())
        ]
        best = {}
        for id in sorted(allowed, key=lambda id: (costs[id], id)):
            best.setdefault(self.group(id, group_by), id)
        return list(best.values())[:k], set(allowed)

    def group(self, id, group_by):
        value = self.rows[id][group_by] if group_by else None
        return ("alone", id) if value is None else value

    def check(self, found, values, costs, tolerance, query):
        """Rows may trade places only within rounding; exact ties go by id."""
        best, allowed = self.select(costs, **query)
        ids = [row.id for row in found]
        assert [row.rank for row in found] == list(range(1, len(best) + 1))
        assert set(ids) <= allowed
        assert len({self.group(id, query.get("group_by")) for id in ids}) == len(ids)
        np.testing.assert_allclose(values, [costs[id] for id in ids], **tolerance)
        np.testing.assert_allclose(values, [costs[id] for id in best], **tolerance)
        assert list(zip(values, ids, strict=True)) == sorted(zip(values, ids, strict=True))
        for ours, right in zip(ids, best, strict=True):
            assert ours == right or costs[ours] != costs[right] or right in ids

    def check_search(self, found, **query):
        ids, matrix, terms = self.measure(**query)
        if not ids:
            assert found == []
            return
        scores = closeness(matrix, np.array(query.get("weights", [0.5, 0.5]), float))
        self.check(found, [-row.score for row in found], dict(zip(ids, -scores, strict=True)), {"atol": 1e-5}, query)
        for row in found:
            n = ids.index(row.id)
            np.testing.assert_allclose([row.image_distance or 0, row.clinical_distance], matrix[n], **rounding(query))
            assert row.terms.keys() == terms[n].keys()
            np.testing.assert_allclose([row.terms[name] for name in terms[n]], list(terms[n].values()))

    def check_knn(self, found, **query):
        ids, matrix, _ = self.measure(**query)
        costs = dict(zip(ids, matrix[:, 0], strict=True))
        self.check(found, [row.distance for row in found], costs, rounding(query), query)
