"""What one descriptor finds, or fails to, leaves the row's others alone."""

from dataclasses import replace

import numpy as np

from cbidr_sql.images.decoding import decode
from extractor_worker import extractors
from extractor_worker.engine import Engine
from extractor_worker.extractors import classic
from extractor_worker.material import Material
from tests.support.engine import drain, refused
from tests.support.pictures import create_cases, png, vectors
from tests.worker.choosy import Choosy, submit_upload


def test_absent_and_failed_are_each_descriptors_own(db, url, client, monkeypatch):
    make, describe = classic.make, classic.Classic.describe

    def choosy(options, model):
        extractor = make(options, model)
        return replace(extractor, step=Choosy()) if options["features"] == "haar" else extractor

    def without_the_fourth(self, inputs):
        fourth = classic.Features("histogram")(decode(png(3)))
        return [None if np.array_equal(x, fourth) else v for x, v in zip(inputs, describe(self, inputs), strict=True)]

    monkeypatch.setattr(extractors, "_loaded", {})
    monkeypatch.setattr(classic, "make", choosy)
    monkeypatch.setattr(classic.Classic, "describe", without_the_fourth)
    db.execute("update cbidr_engine.extractors set sample = null")
    create_cases(db, 4)
    client.attach("cases", descriptors=["haar", "histogram"])
    uploads = [submit_upload(db, png(n)) for n in range(4)]
    drain(url)
    assert (vectors(db, "haar").keys(), vectors(db, "histogram").keys()) == ({0, 3}, {0, 1, 2})
    assert [(row["absent"], row["failed"]) for row in client.status()] == [(1, 1), (1, 0)]
    query = "select upload, descriptor, cause from cbidr_engine.upload_vectors where v is null order by 1"
    assert db.execute(query).fetchall() == [(uploads[1], 1, None), (uploads[2], 1, "too plain"), (uploads[3], 2, None)]
    assert client.knn("cases", like_upload=uploads[2], descriptor="histogram")[0].id == 2
    with Engine(url) as engine:
        pictures = Material(engine, 1).pictures(np.arange(4), Choosy(), (16,), lambda *_: None)
    assert pictures[:, 0].tolist() == [1, 0, 0, 1]

    client.drop_descriptor("cases", "histogram")
    uploads = {cause: submit_upload(db, png(n)) for n, cause in [(1, "nothing to describe"), (2, "too plain")]}
    drain(url)
    for cause, upload in uploads.items():
        with refused("22000", cause):
            db.execute("call cbidr.wait('cases', %s)", [upload])
