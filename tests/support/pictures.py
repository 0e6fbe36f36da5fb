"""Drawn images, and a table of them."""

import io

import numpy as np

from cbidr_sql import drawn_cases


def png(seed):
    buffer = io.BytesIO()
    finding = list(drawn_cases.FINDINGS)[seed % 3]
    drawn_cases.draw(finding, np.random.default_rng(seed)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def create_cases(db, count):
    db.execute("create table cases (id int primary key, image bytea, region text, frame int, age int)")
    db.cursor().executemany(
        "insert into cases (id, image, age) values (%s, %b, %s)", [(n, png(n), 40 + n) for n in range(count)]
    )


def vectors(db, descriptor="mobilenetv2"):
    query = f"select id, {descriptor}::real[] from cbidr.cases_descriptors where {descriptor} is not null"
    return {id: np.array(vector) for id, vector in db.execute(query)}
