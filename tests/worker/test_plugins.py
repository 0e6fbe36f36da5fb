"""Extractors from a user's package."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from cbidr_sql.errors import Unavailable
from cbidr_sql.images.decoding import decode
from extractor_worker import extractors
from extractor_worker.extractors import plugins
from tests.support.commands import cbidr, cbidr_json
from tests.support.engine import drain, one, refused, until, work
from tests.support.pictures import create_cases, png, vectors
from tests.worker.choosy import submit_upload

MANUAL = (Path(__file__).parents[2] / "docs" / "descriptors.md").read_text()
GOOD = "dimensions = 2\ndef describe(picture):\n    return [picture.display.mean(), 1]\n"


def example(language):
    return re.search(rf"^```{language}\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves what pip would in a folder on the path: a module, and its package's metadata."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(extractors, "_loaded", {})
    monkeypatch.setattr(extractors, "RETRY_SECONDS", 0)

    def install(module, code, names=None):
        extractors._loaded.clear()  # as for a worker that starts
        (site / f"{module}.py").write_text(code)
        draft, metadata = tmp_path / "draft", site / f"{module}-1.0.dist-info"
        draft.mkdir()
        (draft / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = [f"{name} = {value}\n" for name, value in (names or {module: module}).items()]
        (draft / "entry_points.txt").write_text("".join(["[cbidr.extractors]\n", *lines]))
        shutil.rmtree(metadata, ignore_errors=True)
        return draft.rename(metadata)

    return install


def test_the_manuals_example_is_installed_beside_a_running_worker(db, url, client, install, tmp_path, monkeypatch):
    client.ensure_worker()
    names = tomllib.loads(example("toml"))["project"]["entry-points"][plugins.GROUP]
    install("brightness", example("py"), names)
    until(lambda: one(db, "select count(*) from cbidr_engine.extractors where name = 'brightness'"))
    (folder := tmp_path / "images").mkdir()
    for n in range(3):
        (folder / f"{n}.png").write_bytes(png(n))
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    cbidr("import", "demo", folder, "--descriptor", "brightness")
    best = cbidr_json("search", "demo", folder / "1.png")[0]
    assert (best["file"], best["descriptor"], best["image_distance"]) == ("1.png", "brightness", 0)
    stored = one(db, "select brightness::real[] from cbidr.demo_descriptors where id = %s", best["id"])
    assert stored == pytest.approx(np.percentile(decode(png(1)).display, [10, 50, 90]) / 255)
    assert [db.execute(statement).rowcount for statement in example("sql").splitlines()][-1] == 2


def test_wrong_answers_fail_their_rows_and_harm_no_other_descriptor(db, url, client, install):
    answers = ["[1, 2]", "None", "[1, 2, 3]", "[1, float('nan')]", "[1, -2]", "1 / 0", "__import__('os').abort()"]
    code = f"""
dimensions, signed = 2, False
def describe(picture):
    picture.display[:] = 0
    return eval({answers}[picture.width - 10])
"""
    install("mine", code)
    drain(url)
    create_cases(db, len(answers))
    db.execute("update cases set region = format('(100,100),(%s,120)', 110 + id)")
    client.attach("cases", region="region", descriptors=["mine", "histogram"])
    drain(url)
    assert {id: vector.tolist() for id, vector in vectors(db, "mine").items()} == {0: [1, 2]}
    causes = ["shape (3,), not (2,)", "not finite", "negative", "ZeroDivisionError: division by zero", "crashed"]
    for failure, cause in zip(client.failures(), causes, strict=True):
        assert cause in failure["cause"]
    assert [vector[0] < 1 for vector in vectors(db, "histogram").values()] == [True] * len(answers)


def test_its_work_waits_while_it_is_missing_broken_or_changed(db, url, client, install):
    create_cases(db, 2)
    install("mine", "import not_there")
    drain(url)
    with refused("55000", "No module named 'not_there'"):
        client.attach("cases", descriptors=["mine"])
    metadata = install("mine", GOOD)
    drain(url)
    client.attach("cases", descriptors=["histogram", "mine"])
    upload = submit_upload(db, png(1))

    shutil.rmtree(metadata)
    work(url)
    assert 'plug-in "mine" is not installed' in client.status()[0]["problem"]
    assert client.knn("cases", like_upload=upload)[0].id == 1
    install("mine", "dimensions = 2\ndef describe(picture):\n    open('no weights')")
    work(url)
    assert "no weights" in client.status()[0]["problem"]
    install("mine", GOOD)
    drain(url)
    assert (len(vectors(db, "mine")), client.failures()) == (2, [])

    install("mine", "version, dimensions = 2, 1\ndescribe = lambda picture: [5]")
    db.execute("insert into cases (id, image) values (2, %b)", [png(2)])
    work(url)
    assert "renew" in client.status()[0]["problem"]
    client.add_descriptor("cases", "mine", renew=True)
    work(url)
    assert [vector.tolist() for vector in vectors(db, "mine").values()] == [[5]] * 3


def test_it_cannot_take_a_name_of_cbidr(db, url, install, caplog):
    install("mine", GOOD, dict.fromkeys(["histogram", "auto", "probe", "Mine", "fine"], "mine"))
    drain(url)
    assert one(db, "select array(select name from cbidr_engine.extractors where module = 'plugins')") == ["fine"]
    assert one(db, "select dimensions from cbidr_engine.extractors where name = 'histogram'") == 256
    assert 'cannot be called "histogram"' in caplog.text


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("dimensions = 0", "from 1 to 16000, not 0"),
        ("dimensions = 2", "no attribute 'describe'"),
        ("def broken(", "SyntaxError"),
        ("import os; os.abort()", "ended its process"),
        ("raise SystemExit", "ended its process"),
    ],
)
def test_why_it_does_not_load(install, code, cause):
    install("mine", code)
    with pytest.raises(Unavailable, match=cause):
        plugins.inspect("mine")


def test_one_that_prints_hangs_or_is_offered_twice(install, monkeypatch):
    install("mine", f"import atexit; print('hello', end=''); atexit.register(print, 'bye')\n{GOOD}")
    assert plugins.inspect("mine") == plugins.Facts(2, True, "")
    install("other", GOOD, {"mine": "other"})
    with pytest.raises(Unavailable, match="as mine and other"):
        plugins.inspect("mine")
    install("slow", "import time; time.sleep(60)")
    monkeypatch.setattr(plugins, "LOAD_SECONDS", 0.3)
    with pytest.raises(Unavailable, match="took longer"):
        plugins.inspect("slow")
