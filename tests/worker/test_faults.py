"""Real worker processes, killed and cut off."""

import os
import signal
import subprocess
import time
from datetime import timedelta

import psutil
import psycopg
import pytest

from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND
from cbidr_sql.images.errors import ImageError
from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.extractors.steps import Square
from tests.support.engine import one, refused, until, work
from tests.support.pictures import create_cases, png, vectors

DISTINCT = 8


@pytest.fixture
def start_worker(url):
    started = []

    def start(*options):
        started.append(subprocess.Popen([*WORKER_COMMAND, f"--database={url}", "--threads=1", *options]))
        return started[-1]

    yield start
    for worker in started:
        worker.kill()
        worker.wait()


def fill(db, client, rows, **options):
    create_cases(db, DISTINCT)
    db.execute(
        "insert into cases (id, image) select n, image from generate_series(%s, %s - 1) n join cases on id = n %% %s",
        [DISTINCT, rows, DISTINCT],
    )
    client.attach("cases", **options)


def described(db):
    return one(db, "select count(*) from cbidr_store.vectors_1")


def assert_all_right(db, rows, descriptor="mobilenetv2"):
    found = vectors(db, descriptor)
    assert len(found) == rows
    assert len({tuple(found[n]) for n in range(DISTINCT)}) == DISTINCT
    assert all((found[n] == found[n % DISTINCT]).all() for n in found)


def test_a_kill_loses_nothing_and_workers_share_the_queue(db, client, start_worker):
    fill(db, client, 500)
    for _ in range(2):
        worker, before = start_worker(), described(db)
        until(lambda before=before: described(db) > before)
        children = psutil.Process(worker.pid).children()
        worker.kill()
        until(
            lambda children=children: not any(child.is_running() and child.status() != "zombie" for child in children)
        )
    assert described(db) < 500
    assert [worker.wait(60) for worker in (start_worker("--drain"), start_worker("--drain"))] == [0, 0]
    assert_all_right(db, 500)


def test_a_kill_during_a_fit_loses_nothing(db, client, start_worker):
    fill(db, client, 300, descriptors=["haar"])
    worker = start_worker()
    until(lambda: one(db, "select count(*) from cbidr.jobs where stage = 'fitting'"))
    worker.kill()
    assert described(db) == 0
    assert start_worker("--drain").wait(60) == 0
    assert_all_right(db, 300, "haar")


def test_a_database_restart_loses_nothing(server, url, db, client, start_worker):
    fill(db, client, 400)
    start_worker()
    until(lambda: described(db))
    server.stop()
    server.start()
    with psycopg.connect(url, autocommit=True) as again:
        assert described(again) < 400
        Client(again).wait("cases", timeout=60)
        assert_all_right(again, 400)


def test_an_upload_goes_ahead_of_bulk_work(db, client, start_worker):
    fill(db, client, 2000)
    start_worker()
    until(lambda: described(db))
    assert client.knn("cases", like_upload=client.upload("cases", png(1)))[0].distance == 0
    assert described(db) < 2000
    with refused("57014", "not done within"):
        client.wait("cases", timeout=0)


def test_a_write_notifies_once(db, url, client):
    fill(db, client, DISTINCT)
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("listen cbidr")
        db.execute("update cases set image = null")
        assert len(list(listener.notifies(timeout=0.3))) == 1


def test_a_long_queue_does_not_wake_the_workers_after_each_job(db, url, client):
    create_cases(db, 0)
    client.attach("cases")
    work(url)
    db.execute("insert into cbidr_engine.jobs (collection, kind) select 1, 'describe' from generate_series(1, 50)")
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("listen cbidr")
        work(url)
        assert client.jobs() == []
        assert len(list(listener.notifies(timeout=0.3))) == 1


def test_polling_finds_work_that_sent_no_notice(db, client, start_worker):
    fill(db, client, DISTINCT)
    start_worker()
    until(lambda: described(db) == DISTINCT and not client.jobs())
    db.execute("insert into cbidr_store.log_1 values (1, 'image')")
    until(lambda: len(vectors(db)) == DISTINCT)


def test_a_job_is_held_until_its_lease_ends(db, url, client):
    fill(db, client, DISTINCT)
    with Engine(url) as first, Engine(url) as second:
        one_, other = first.call("register_worker"), second.call("register_worker")
        first.call("schedule_upkeep")
        first.call("schedule_upkeep")
        (job,) = first.rows("claim", one_, ["upkeep"], timedelta(hours=1))
        assert second.rows("claim", other, ["upkeep"], timedelta(hours=1)) == []
        first.call("renew_leases", one_, [job.id], timedelta(0))
        (taken,) = second.rows("claim", other, ["upkeep"], timedelta(hours=1))
        first.call("finish", job.id, one_, None)
        assert (taken.id, taken.attempts, client.jobs()[0]["state"]) == (job.id, 2, "running")


def test_a_worker_leaves_when_idle(start_worker):
    assert start_worker("--idle-exit=0.1").wait(30) == 0


class Crash:
    """Ends the decoding process before it has a picture."""

    def __reduce__(self):
        return os.abort, ()


class Step:
    def __init__(self, body):
        self.body = body

    def __reduce__(self):
        return eval, (f"lambda picture: {self.body}",)


def test_a_crash_or_a_hang_takes_no_other_step_and_no_other_image():
    decoder = Decoder(time_limit=1)
    try:
        with pytest.raises(ImageError, match="decoding crashed"):
            decoder.prepare(Source(png(0)), [Crash()])
        bodies = ["1", "__import__('os').abort()", "2", "__import__('time').sleep(60)", "1 / 0", "None"]
        assert list(map(str, decoder.prepare(Source(png(0)), list(map(Step, bodies))))) == [
            "1", "preparing crashed on this image (exit status -6)", "2", "preparing took longer than 1 seconds",
            "the image could not be prepared (ZeroDivisionError)", "None",
        ]  # fmt: skip
        assert decoder.prepare(Source(png(1)), [Square(8)])[0].shape == (8, 8, 3)
        os.kill(decoder._child[0].pid, signal.SIGKILL)  # between images, this is no image's fault
        time.sleep(0.05)
        assert decoder.prepare(Source(png(1)), [Square(8)])[0].shape == (8, 8, 3)
    finally:
        decoder.close()


def test_a_locked_table_holds_up_no_other_collection(db, url, client, start_worker):
    fill(db, client, 1000)
    db.execute("create table other (id int primary key, v vector(1))")
    client.attach("other", embedding="v")
    start_worker()
    until(lambda: described(db))
    with psycopg.connect(url) as locker:
        locker.execute("alter table cases add column note text")
        db.execute("insert into other values (1, '[1]')")
        client.wait("other", timeout=20)
        assert [row.id for row in client.knn("other", like_vector=[0])] == [1]
