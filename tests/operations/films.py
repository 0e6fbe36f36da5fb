"""Small seeded pictures, which cost little to describe."""

import io
from functools import cache

import numpy as np
from PIL import Image


@cache
def film(seed):
    random = np.random.default_rng(seed)
    grey = random.normal(random.uniform(60, 200), random.uniform(10, 50), (32, 32))
    Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def create_films(db, count):
    db.execute("create table films (id int primary key, image bytea)")
    db.cursor().executemany("insert into films values (%s, %b)", [(n, film(n)) for n in range(count)])
