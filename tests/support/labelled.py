"""A labelled collection of embeddings, two rows a patient, whose labels a model can learn or cannot."""

import numpy as np

from cbidr_sql.client import Client
from tests.support.engine import drain

LABELS = ["=benign", "<b>malignant</b>", "$normal$"]


def create_labelled(db, patients=150, *, shuffled=False, seed=0):
    """The label shows in three quiet dimensions, and a little in `sign`. Thirty loud ones tell only the patient."""
    random = np.random.default_rng(seed)
    db.execute(
        "create table cases (id serial primary key, v vector(33), dx text, patient int, "
        "sign text, noise text, side text)"
    )
    with db.cursor().copy("copy cases (v, dx, patient, sign, noise, side) from stdin") as copy:
        for patient in range(patients):
            label, looks = random.integers(3), random.normal(size=30)
            sign = label if random.random() < 0.5 else random.integers(3)
            shown, noise = random.integers(3) if shuffled else label, random.integers(4)
            for _ in range(2):
                vector = np.r_[
                    0.1 * (2.2 * np.eye(3)[label] + random.normal(size=3)), looks + 0.05 * random.normal(size=30)
                ]
                side = "Test" if patient % 4 == 0 else "train"
                copy.write_row([str(vector.tolist()), LABELS[shown], patient, f"s{sign}", f"n{noise}", side])
    Client(db).attach("cases", embedding="v", label="dx", patient="patient", clinical=["sign", "noise"])


def finished(client, url, job, **options):
    """Submit a job, run a worker, and give the job's result."""
    id = client.submit("cases", job, options)
    drain(url)
    return Client(client.connection).result("cases", id)
