"""A seeded table of cases with every kind of attribute, and random queries and changes for it."""

import datetime

import numpy as np

from cbidr_sql.client import Client
from tests.support.reference import Reference

CLINICAL = ["age", "sex", "smoker", "stage", "signs", "seen", "flags"]
STAGES = ["low", "middle", "high"]
COLUMNS = ["id", "v", "patient", "series", *CLINICAL]
SHAPES = ["clusters", "duplicates", "far from zero", "tiny", "outliers", "lattice"]


class World:
    def __init__(self, db, seed, dimensions=24, shape="clusters", table="cases", amounts=False):
        self.amounts = amounts
        self.db, self.shape, self.dimensions, self.table = db, shape, dimensions, table
        self.client = Client(db)
        self.random = np.random.default_rng(seed)
        self.spectrum = 1 / (1 + np.arange(dimensions)) ** 0.8
        self.centres = self.random.normal(size=(12, dimensions)) * self.spectrum
        self.next_id = -5

    def create(self, rows, **attach):
        self.db.execute(
            f"create table {self.table} (id int primary key, v vector({self.dimensions}), patient text, series int, "
            "age int, sex text, smoker bool, stage text, signs text[], seen date, flags bit(3), note text)"
        )
        self.insert(rows)
        defaults = {"clinical": CLINICAL, "patient": "patient", "series": "series"}
        coding = {"stage": {"order": STAGES}, "sex": {"weight": 2}}
        self.client.attach(self.table, embedding="v", **defaults | {"coding": coding} | attach)
        return self

    def pick(self, values):
        return values[self.random.integers(len(values))]

    def vector(self):
        centre, noise = self.pick(self.centres), self.random.normal(size=self.dimensions) * self.spectrum
        match self.shape:
            case "duplicates":
                vector = centre + (0.3 * noise if self.random.random() < 0.1 else 0)
            case "far from zero":
                vector = 1000 + centre + 0.3 * noise
            case "tiny":
                vector = 1e-8 * (centre + 0.3 * noise)
            case "outliers":
                vector = (centre + 0.3 * noise) * (1e4 if self.random.random() < 0.004 else 1)
            case "lattice":
                vector = np.round(2 * noise)
            case _:
                vector = centre + 0.3 * noise
        if self.amounts:
            vector = np.maximum(vector, 0)
        return vector.astype(np.float32).tolist()

    def clinical(self, unknown=0.12):
        values = {
            "age": int(self.random.integers(18, 90)),
            "sex": self.pick(["f", "m", "f", 'it\'s "other"']),
            "smoker": self.pick([True, False]),
            "stage": self.pick([*STAGES, *STAGES, "unstaged"]),
            "signs": self.pick([[], ["lump"], ["lump", "pain"], ["pain", "lump", "pain"], ["a,b", "{"]]),
            "seen": datetime.date(2020, 1, 1) + datetime.timedelta(int(self.random.integers(900))),
            "flags": self.pick(["000", "101", "111"]),
        }
        return {name: None if self.random.random() < unknown else value for name, value in values.items()}

    def row(self):
        self.next_id += self.pick([1, 1, 7])
        patient = None if self.random.random() < 0.1 else f"p{self.random.integers(150)}"
        vector = None if self.random.random() < 0.01 else str(self.vector())
        return [self.next_id, vector, patient, self.pick([None, *range(40)]), *self.clinical().values()]

    def insert(self, rows):
        with self.db.cursor().copy(f"copy {self.table} ({', '.join(COLUMNS)}) from stdin") as copy:
            for _ in range(rows):
                copy.write_row(self.row())

    def change(self, times):
        ids = [id for (id,) in self.db.execute("select id from cases order by id")]
        for _ in range(times):
            id, row = self.pick(ids or [0]), dict(zip(COLUMNS, self.row(), strict=True))
            match self.pick(["insert", "delete", "upsert", "id", "v", "patient", *CLINICAL]):
                case "insert":
                    self.insert(1)
                case "delete":
                    self.db.execute("delete from cases where id = %s", [id])
                case "upsert":
                    self.db.execute(
                        "insert into cases (id, v, age) values (%s, %s, %s) "
                        "on conflict (id) do update set v = excluded.v, age = excluded.age",
                        [id, row["v"], row["age"]],
                    )
                case column:
                    self.db.execute(f"update cases set {column} = %s where id = %s", [row[column], id])

    def query(self, reference):
        """Arguments that search and knn share."""
        ids = list(reference.vectors)
        query = {"k": self.pick([1, 3, 10, 10, 60])}
        if ids and self.random.random() < 0.5:
            query |= {"like_id": self.pick(ids), "same_patient": self.pick([False, False, True])}
        else:
            query["like_vector"] = self.vector()
        if self.random.random() < 0.15:
            query["among"] = {id for id in [*ids, -99] if self.random.random() < self.pick([0.02, 0.9])}
        if self.random.random() < 0.3:
            query["filter"] = self.pick(
                [
                    {"sex": "f"},
                    {"age": {"gte": 40, "lte": 60}, "smoker": True},
                    {"age": 33, "stage": ["low", None]},
                    {"signs": {"contains": ["pain"]}, "sex": {"ne": "m"}},
                    {"patient": None},
                    {"sex": "nobody"},
                ]
            )
        if self.random.random() < 0.15:
            query["group_by"] = self.pick(["patient", "series"])
        return query

    def check(self, queries, **fixed):
        reference = Reference(self.db)
        for _ in range(queries):
            query = self.query(reference) | fixed
            reference.check_knn(self.client.knn("cases", **query), **query)
            query["clinical"] = self.pick([{}, self.clinical(0.1), self.clinical(0.1), self.clinical(0.7)])
            query["weights"] = self.pick([[1, 1], [1, 1], [0.9, 0.1], [1, 4], [1, 0], [0, 1]])
            reference.check_search(self.client.search("cases", **query), **query)
