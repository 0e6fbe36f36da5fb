"""A collection of embeddings with concepts, two rows a patient, and tagging by brute force."""

from collections import defaultdict

import numpy as np

from cbidr_sql.client import Client

CONCEPTS = ["=mass", "<b>edema</b>", 'a "b", {c}', "NULL"]


def create_tagged(db, patients=100, *, shuffled=False, unknown=0.1, **roles):
    """Each concept shows in a quiet dimension. Twelve loud ones tell only the patient. Gives the rows by id."""
    random = np.random.default_rng(0)
    db.execute("create table cases (id int primary key, v vector(16), tags text[], patient int, dx text, other text[])")
    rows = {}
    for patient in range(patients):
        has, looks = random.random(4) < 0.3, random.normal(size=12)
        shown = random.random(4) < 0.15 if shuffled else has
        for id in (2 * patient, 2 * patient + 1):
            vector = np.r_[0.2 * (4 * has + random.normal(size=4)), looks + 0.05 * random.normal(size=12)]
            tags = None if random.random() < unknown else [c for c, own in zip(CONCEPTS, shown, strict=True) if own]
            rows[id] = (vector.astype(np.float32), tags, patient, f"dx{int(has[0])}")
    with db.cursor().copy("copy cases (id, v, tags, patient, dx) from stdin") as copy:
        for id, (vector, *rest) in rows.items():
            copy.write_row([id, str(vector.tolist()), *rest])
    Client(db).attach("cases", embedding="v", concepts="tags", patient="patient", **roles)
    return rows


def voted(rows, query, k, distance=lambda a, b: np.linalg.norm(a - b), among=None):
    """Each concept's score and voters. The concept None stands for having none."""
    vector, _, patient, _ = rows[query]
    near = sorted(
        (float(distance(vector, row[0])), id)
        for id, row in rows.items()
        if row[1] is not None and row[2] != patient and (among is None or id in among)
    )[:k]
    scores, ids = defaultdict(float), defaultdict(list)
    for gap, id in near:
        for concept in rows[id][1] or [None]:
            scores[concept] += gap**-4 / sum(other**-4 for other, _ in near)
            ids[concept].append(id)
    return scores, ids
