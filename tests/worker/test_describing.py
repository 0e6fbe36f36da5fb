"""From an inserted image to its descriptor."""

import io
import os
import shutil

import numpy as np
import psycopg
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from cbidr_sql.client import Client
from cbidr_sql.sources import roots
from cbidr_sql.sources.decoder import Decoder
from extractor_worker import extractors
from extractor_worker.extractors import torch_networks, weights
from extractor_worker.extractors.networks import Network
from extractor_worker.extractors.steps import Square
from tests.support.engine import drain, one, refused, work
from tests.support.pictures import create_cases, png, vectors

MOBILENET = "mobilenetv2_100.ra_in1k"


def eager(name, data):
    """The recipe that docs/descriptors.md gives, in plain PyTorch."""
    network = timm.create_model(
        name, pretrained=True, num_classes=0, **({"img_size": 224} if "vit" in name else {})
    ).eval()
    side = 300 if "b3" in name else 224
    pixels = np.array(Image.open(io.BytesIO(data)).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)) / 255
    batch = torch.tensor((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(2, 0, 1)[None].float()
    with torch.inference_mode():
        return torch.nn.functional.normalize(network(batch))[0].numpy()


def test_every_network_equals_eager_pytorch_and_one_decode_serves_all(db, url, client, monkeypatch):
    networks = dict(
        db.execute(
            "select name, options->>'weights' from cbidr_engine.extractors "
            "where module = 'networks' and not options ? 'layers'"
        ).fetchall()
    )
    efficient = {"efficientnet_b0", "efficientnet_b3"}
    assert networks.keys() == {"mobilenetv2", "densenet121", "resnet50", "dinov2_small", *efficient}
    decodes, prepare = [], Decoder.prepare
    monkeypatch.setattr(Decoder, "prepare", lambda *arguments: decodes.append(1) or prepare(*arguments))
    create_cases(db, 2)
    client.attach("cases", descriptors=list(networks))
    drain(url)
    assert len(decodes) == 2
    for name, weights_name in networks.items():
        np.testing.assert_allclose(vectors(db, name)[1], eager(weights_name, png(1)), atol=1e-5)
        assert client.search("cases", like_id=0, descriptor=name)[0].descriptor == name


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_pytorch_runner_that_a_gpu_uses(device):
    if device == "cuda" and not torch_networks.has_gpu():
        pytest.skip("there is no GPU")
    network = Network(
        torch_networks.runner(torch_networks.Backbone(MOBILENET, str(weights.find(MOBILENET)), 224), device),
        "",
        Square(224),
    )
    square = np.array(Image.open(io.BytesIO(png(1))).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(network.describe([square, square])[1], eager(MOBILENET, png(1)), atol=1e-5)


def test_a_bad_image_fails_alone_and_can_be_retried(db, url, client):
    create_cases(db, 6)
    db.execute("update cases set image = substr(image, 1, 2000) where id = 1")
    db.execute("update cases set image = 'not a picture' where id = 2")
    db.execute("update cases set image = null where id = 3")
    db.execute("update cases set region = '(900,900),(950,950)' where id = 4")
    client.attach("cases", region="region")
    drain(url)
    assert {key: client.status()[0][key] for key in ("described", "failed", "absent", "pending")} == {
        "described": 2, "failed": 3, "absent": 1, "pending": 0,
    }  # fmt: skip
    failures = client.failures()
    assert [row["id"] for row in failures] == [1, 2, 4]
    assert "cut short" in failures[0]["cause"]
    client.submit("cases", "retry")
    db.execute("update cases set image = %b where id = 1", [png(1)])
    assert [row["id"] for row in client.failures()] == [2, 4]
    drain(url)
    assert vectors(db).keys() == {0, 1, 5}
    assert client.failures()[0]["at"] > failures[1]["at"]


def test_an_image_that_changes_while_being_described(db, url, client, monkeypatch):
    create_cases(db, 3)
    client.attach("cases")
    prepare, seen = Decoder.prepare, []

    def change_after_reading(decoder, source, steps):
        if source.image == png(0):
            db.execute("update cases set image = %b where id = 0", [png(2)])
        elif source.image == png(2):
            seen.append(0 in vectors(db))
        return prepare(decoder, source, steps)

    monkeypatch.setattr(Decoder, "prepare", change_after_reading)
    drain(url)
    assert seen == [False, False]
    assert client.knn("cases", like_id=0, k=1)[0].distance == 0


def test_a_result_for_a_row_that_was_queued_again_is_dropped(db, url, client):
    create_cases(db, 1)
    client.attach("cases")
    fold = "select cbidr_engine.apply_changes(1, ids, changes) from cbidr_engine.take_changes(1, 100)"
    db.execute(fold)
    first_job = one(db, "select job from cbidr_store.pending_1")
    db.execute("update cases set image = %b", [png(1)])
    db.execute(fold)
    db.execute(
        "select cbidr_engine.store_results(1, %s, 1, '{0}', array[array_fill(1, '{1280}')::vector], '{null}')",
        [first_job],
    )
    assert vectors(db) == {}
    drain(url)
    np.testing.assert_allclose(vectors(db)[0], eager(MOBILENET, png(1)), atol=1e-5)


def test_a_region_is_what_is_described(db, url, client):
    create_cases(db, 1)
    cut = io.BytesIO()
    Image.open(io.BytesIO(png(0))).crop((10, 20, 110, 200)).save(cut, "PNG")
    db.execute("alter table cases alter region type box using '(10,20),(110,200)'")
    db.execute("insert into cases (id, image) values (1, %b)", [cut.getvalue()])
    client.attach("cases", region="region")
    drain(url)
    assert client.knn("cases", like_id=0)[0].distance == 0
    db.execute("update cases set region = null")
    with refused("55000", "still waiting"):
        client.knn("cases", like_id=0)


def test_references_are_read_only_under_the_allowed_roots(db, url, client, tmp_path):
    archive, private = tmp_path / "archive", tmp_path / "archive-private"
    for folder in (archive, private):
        folder.mkdir()
        (folder / "a.png").write_bytes(png(0))
    (archive / "out.png").symlink_to(private / "a.png")
    (archive / "in.png").symlink_to(archive / "a.png")
    os.mkfifo(archive / "pipe")
    roots.allow(archive)
    names = ["a.png", "in.png", "out.png", "../archive-private/a.png", "pipe", "gone.png"]
    db.execute("create table cases (id serial primary key, image text)")
    db.execute(
        "insert into cases (image) select unnest(%s::text[])",
        [[*(f"{archive}/{name}" for name in names), "a.png"]],
    )
    client.attach("cases")
    drain(url)
    assert vectors(db).keys() == {1, 2}
    causes = [row["cause"] for row in client.failures()]
    for cause, word in zip(causes, ["outside", "outside", "regular", "No such file", "absolute"], strict=True):
        assert word in cause

    roots.allow(private)
    shutil.move(archive, tmp_path / "unmounted")
    client.submit("cases", "retry")
    work(url)
    assert "is its disk mounted" in client.status()[0]["problem"]
    shutil.move(tmp_path / "unmounted", archive)
    drain(url)
    assert vectors(db).keys() == {1, 2, 3, 4}


def test_other_weights_wait_for_a_new_version(db, url, client, tmp_path, monkeypatch):
    create_cases(db, 3)
    client.attach("cases")
    drain(url)
    old = vectors(db)
    tensors = load_file(weights.find(MOBILENET))
    tensors["conv_head.weight"] = tensors["conv_head.weight"].flip(0)
    monkeypatch.setenv("CBIDR_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(extractors, "_loaded", {})
    monkeypatch.setattr(extractors, "RETRY_SECONDS", 0)

    db.execute("insert into cases (id, image) values (3, %b)", [png(3)])
    work(url)
    assert "safetensors are missing" in client.status()[0]["problem"]
    save_file(tensors, tmp_path / f"{MOBILENET}.safetensors")
    work(url)
    assert "other weights" in client.status()[0]["problem"]
    assert (client.failures(), client.jobs()[0]["attempts"]) == ([], 0)

    client.add_descriptor("cases", "mobilenetv2", renew=True)
    assert [row.descriptor_version for row in client.search("cases", like_id=0)] == [1, 1]
    work(url)
    assert [row.descriptor_version for row in client.search("cases", like_id=0)] == [2, 2, 2]
    assert np.abs(vectors(db)[0] - old[0]).max() > 0.01
    drain(url)


def test_adding_and_dropping_a_descriptor(db, url, client):
    create_cases(db, 3)
    client.attach("cases")
    drain(url)
    client.add_descriptor("cases", "efficientnet_b0")
    assert len(client.search("cases", like_id=0)) == 2
    drain(url)
    assert client.search("cases", like_id=0)[0].descriptor == "mobilenetv2"
    client.drop_descriptor("cases", "mobilenetv2")
    assert client.search("cases", like_id=0)[0].descriptor == "efficientnet_b0"
    assert [column.name for column in db.execute("table cbidr.cases_descriptors").description] == [
        "id",
        "efficientnet_b0",
    ]


def test_uploads(db, url, client):
    create_cases(db, 4)
    client.attach("cases", clinical=["age"])
    with refused("55000", "no cbidr worker"):
        db.execute("call cbidr.upload('cases', %b)", [png(2)])
    client.wait("cases", timeout=60)
    upload = client.upload("cases", png(2), clinical={"age": 42})
    best = client.search("cases", like_upload=upload)[0]
    assert (best.id, best.score, best.terms) == (2, 1, {"age": 0})
    assert client.search("cases", like_upload=upload, clinical={"age": None})[0].terms == {}
    with refused("22000", "not a DICOM"):
        client.upload("cases", b"hello, this is text")
    with refused("22023", "height"):
        client.upload("cases", png(2), clinical={"height": 2})
    with psycopg.connect(url) as mine:
        mine.execute("insert into cases (id) values (9)")
        with refused("2D000", "inside a transaction"):
            Client(mine).upload("cases", png(2))
        mine.rollback()
    assert one(db, "select count(*) from cases") == 4
    db.execute("update cbidr_engine.uploads set expires = now()")
    with refused("P0002", str(upload)):
        client.search("cases", like_upload=upload)
    db.execute("select cbidr_engine.sweep()")
    assert one(db, "select count(*) from cbidr_engine.uploads") == 0
