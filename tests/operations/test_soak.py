"""Writers, workers and readers go on while workers and the server are killed. CBIDR_SOAK_KILLS=100 runs it."""

import os
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND
from cbidr_sql.database import schema
from cbidr_sql.errors import CbidrError
from cbidr_sql.images.decoding import decode
from extractor_worker.describing import load_extractors
from extractor_worker.engine import Engine
from tests.operations.films import film
from tests.support.engine import drain, one, until
from tests.support.reference import Reference
from tests.support.servers import another_server
from tests.support.world import World

KILLS = int(os.environ.get("CBIDR_SOAK_KILLS", 0))
SEED = int(os.environ.get("CBIDR_SOAK_SEED", 1))
KILLS_A_CRASH = 12  # of workers, for each of the server
LEVELS = ["read committed", "repeatable read", "serializable"]
PICTURES = 40  # picture 0 is a broken file
DESCRIPTORS = ["histogram", "haar"]
# A kill waits for one of these in turn, so that each kind of work is hit, and not only the commonest.
MOMENTS = [None, "upkeep", "describe", "train", "upkeep", "describe", "associate"]


def picture(number):
    return film(number) if number else b"broken"


class Soak:
    """`cases` has embeddings, clinical values, an index and a trained descriptor. `films` has images."""

    def __init__(self, server, log):
        self.server, self.url, self.log, self.names = server, server.url, log, {}
        self.random, self.seen, self.done = random.Random(SEED), Counter(), threading.Event()
        with psycopg.connect(self.url, autocommit=True) as db:
            db.execute("alter system set log_min_messages = warning")  # which shows deadlocks
            db.execute("select pg_reload_conf()")
            schema.upgrade(self.url)
            self.world = World(db, SEED).create(2200, label="stage")
            db.execute("create table films (id int primary key, picture int, image bytea)")
            self.write_films(db, random.Random(0), range(60))
            Client(db).attach("films", descriptors=DESCRIPTORS)
            db.execute("create role reader login in role cbidr_reader; grant select on cases to reader")
        drain(self.url)

    def repeat(self, step, pause, url=None):
        """Only a lost server excuses a step."""
        try:
            while not self.done.is_set():
                db = None
                try:
                    with psycopg.connect(url or self.url, autocommit=True) as db:
                        while not self.done.wait(pause):
                            with suppress(psycopg.errors.SerializationFailure):
                                self.seen[step(db)] += 1
                except psycopg.OperationalError as error:
                    if db is not None and not (error.sqlstate or "08").startswith(("08", "57P")):
                        raise
                    time.sleep(0.2)
        finally:
            self.done.set()

    def case_writer(self, number):
        """Writers never wait for each other in a ring, so a deadlock would be cbidr's."""
        world = World(None, SEED * 100 + number)
        world.centres, world.next_id = self.world.centres, number * 10_000_000

        def step(db):
            world.db = db
            with db.transaction(force_rollback=world.random.random() < 0.1):
                db.execute(f"set transaction isolation level {world.pick(LEVELS)}")
                if world.random.random() < 0.95:
                    world.change(1)
                    return "row changes"
                rows = "select id from cases order by random() limit 40 for update skip locked"
                db.execute(f"update cases set age = 100 - age where id in ({rows})")
                world.insert(db.execute(f"delete from cases where id in ({rows})").rowcount)
                return "bulk changes"

        return step

    def write_films(self, db, random, ids):
        upsert = (
            "insert into films values (%s, %s, %b) "
            "on conflict (id) do update set picture = excluded.picture, image = excluded.image"
        )
        numbers = [random.randrange(PICTURES) for _ in ids]
        db.cursor().executemany(upsert, [(id, n, picture(n)) for id, n in zip(ids, numbers, strict=True)])

    def film_writer(self, random, db):
        with db.transaction():
            db.execute(f"set transaction isolation level {random.choice(LEVELS)}")
            self.write_films(db, random, random.sample(range(400), random.choice([1, 1, 1, 30])))
            db.execute("delete from films where id = %s", [random.randrange(400)])
        return "image changes"

    def trainer(self, db):
        if one(db, "select count(*) from cbidr.jobs where kind = 'train' and finished is null"):
            return "waits for training"
        Client(db).submit("cases", "train", {"method": "probe"})
        return "trainings submitted"

    def case_reader(self, world, db):
        world.db, world.client = db, Client(db)
        with db.transaction():
            db.execute("set transaction isolation level repeatable read, read only")
            world.check(3)
            indexed = one(db, "select count(*) from cbidr_engine.indexes where descriptor = 1")
        return "snapshots of 6 searches" + " with an index" * indexed

    def film_reader(self, db):
        """Equal pictures have equal vectors, and others do not: so no image shows under an earlier one's."""
        with db.transaction():
            db.execute("set transaction isolation level repeatable read, read only")
            query = "select id from cbidr_engine.descriptors where name = 'histogram' and state = 'active'"
            rows = db.execute(f"""
                select id, picture, v::real[] from films join cbidr_store.vectors_{one(db, query)} using (id)
                where id not in (select id from cbidr_store.log_2) order by id""").fetchall()
            assert (
                len({(n, tuple(v)) for _, n, v in rows})
                == len({n for _, n, _ in rows})
                == len({tuple(v) for *_, v in rows})
            )
            if rows:
                vectors = np.array([v for *_, v in rows], np.float32).astype(np.float64)
                distances = dict(
                    zip((id for id, *_ in rows), np.linalg.norm(vectors - vectors[0], axis=1), strict=True)
                )
                found = Client(db).knn(
                    "films", like_vector=vectors[0], k=30, descriptor="histogram", distance="euclidean"
                )
                for right in (sorted(distances.values())[:30], [distances[row.id] for row in found]):
                    np.testing.assert_allclose([row.distance for row in found], right, rtol=1e-5)
        return "image searches"

    def start_worker(self):
        name = f"worker {self.random.random()}"
        command = [*WORKER_COMMAND, f"--database={make_conninfo(self.url, application_name=name)}", "--threads=1"]
        with self.log.open("ab") as log:
            worker = subprocess.Popen(command, stdout=log, stderr=log)
        self.names[worker] = name
        return worker

    def running(self, db, worker):
        """The kinds of job that this process holds."""
        query = """
            select coalesce(array_agg(kind), '{}') from cbidr_engine.jobs where state = 'running' and worker in (
                select objid::int from pg_locks join pg_stat_activity using (pid)
                where locktype = 'advisory' and classid = 1667393906 and application_name = %s)"""
        return one(db, query, self.names[worker])

    def kill_worker(self, workers, moment):
        deadline = time.monotonic() + (6 if moment else self.random.uniform(0.5, 3))
        time.sleep(self.random.uniform(0, 1))
        with psycopg.connect(self.url, autocommit=True) as db:
            while True:
                victim = self.random.choice(workers)
                held = self.running(db, victim)
                spared = "train" in held and moment not in (None, "train")  # or no training would ever end
                if (moment in held and not spared) or time.monotonic() > deadline + 3 * spared:
                    break
                time.sleep(0.02)
        assert victim.poll() is None, self.log.read_text()
        victim.kill()
        victim.wait()
        self.seen.update(["worker kills", *(f"kills during {kind}" for kind in set(held))])
        workers[workers.index(victim)] = self.start_worker()

    def let_a_training_end(self):
        """Kills come faster than a training takes, and it must get through while the writers go on."""
        query = "select count(*) from cbidr.jobs where kind = 'train' and state = 'done'"
        with psycopg.connect(self.url, autocommit=True) as db:
            before = one(db, query)
            until(lambda: self.done.wait(0.5) or one(db, query) > before, 300)

    def crash_server(self, wholly):
        """All of its processes, or one, after which PostgreSQL resets the others."""
        postmaster = psutil.Process(self.server.pid())
        children = postmaster.children()
        sessions = [child for child in children if "[local]" in " ".join(_command_line(child))]
        for process in [postmaster, *children] if wholly else [self.random.choice(sessions)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(_command_line(child) for child in sessions))
        until(self.is_up, 300)
        self.seen["server kills"] += 1

    def is_up(self):
        with suppress(psycopg.OperationalError, CbidrError):
            self.server.start()
            return psycopg.connect(self.url).close() is None
        time.sleep(0.3)


def _command_line(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


@pytest.mark.skipif(not KILLS, reason="set CBIDR_SOAK_KILLS")
def test_soak(server, tmp_path):
    with another_server(server) as own:
        soak = Soak(own, tmp_path / "workers.log")
        readers = [World(None, SEED * 100 + 50 + n) for n in range(2)]
        for world in readers:
            world.centres = soak.world.centres
        as_reader = make_conninfo(own.url, user="reader")
        actors = [
            *((soak.case_writer(n), 0.25) for n in (1, 2, 3)),
            (partial(soak.film_writer, random.Random(SEED)), 0.4),
            (soak.trainer, 3),
            *((partial(soak.case_reader, world), 2, as_reader) for world in readers),
            (soak.film_reader, 1),
        ]
        workers = [soak.start_worker() for _ in range(3)]
        with ThreadPoolExecutor(len(actors)) as pool:
            acting = [pool.submit(soak.repeat, *actor) for actor in actors]
            try:
                for kill in range(KILLS):
                    if soak.done.is_set():
                        break
                    if kill % KILLS_A_CRASH == 2:
                        soak.crash_server(wholly=kill // KILLS_A_CRASH % 2 == 0)
                    if kill % KILLS_A_CRASH == 1:
                        soak.let_a_training_end()
                    soak.kill_worker(workers, MOMENTS[kill % len(MOMENTS)])
            finally:
                soak.done.set()
                for worker in workers:
                    worker.kill()
                    worker.wait()
        for actor in acting:
            actor.result()
        drain(own.url)
        with psycopg.connect(own.url, autocommit=True) as db:
            ended = "select 'trainings ' || state, count(*) from cbidr.jobs where kind = 'train' group by 1"
            soak.seen.update(dict(db.execute(ended).fetchall()))
            soak.seen["trained versions"] = one(db, "select max(version) from cbidr.status where descriptor = 'probe'")
            print(*(f"{count:7} {what}" for what, count in sorted(soak.seen.items())), sep="\n")
            causes = db.execute("select message from cbidr.jobs where state = 'failed'").fetchall()
            assert all("its worker ended 5 times" in cause for (cause,) in causes)
            assert_every_row_is_right(db, own.url)
        with psycopg.connect(as_reader, autocommit=True) as db:
            assert set(Reference(db).vectors) == {
                id for (id,) in db.execute("select id from cases where v is not null")
            }
            assert_sums_equal_a_recount(db)
            soak.case_reader(readers[0], db)
        assert "deadlock" not in own.log.read_text()
        assert "unexpected error" not in soak.log.read_text()
        assert soak.seen["worker kills"] == KILLS
        assert all(soak.seen[what] for what in ("trainings done", "snapshots of 6 searches with an index"))


def assert_every_row_is_right(db, url):
    client = Client(db)
    broken = {id for (id,) in db.execute("select id from films where picture = 0")}
    assert {(row["id"], row["descriptor"]) for row in client.failures()} == {
        (id, d) for id in broken for d in DESCRIPTORS
    }
    assert {row["pending"] for row in client.status()} == {0}
    with Engine(url) as engine:
        for descriptor, entry in load_extractors(engine, 2)[0].items():
            inputs = [entry.extractor.step(decode(film(n))) for n in range(PICTURES)]
            right = list(entry.extractor.describe(inputs))
            query = f"select picture, v::real[] from films full join cbidr_store.vectors_{descriptor} using (id)"
            for number, vector in db.execute(f"{query} where picture is distinct from 0"):
                np.testing.assert_allclose(vector, right[number], rtol=1e-5, atol=1e-6)
    checks = {name: client.submit(name, "check", {"sample": 1_000_000}) for name in ("cases", "films")}
    drain(url)
    for name, job in checks.items():
        assert (result := client.result(name, job))["sound"], result


def assert_sums_equal_a_recount(db):
    query = (
        "select rows, sums, squares, (cbidr_engine.model_array(model, 'centre'))[1]::real[] from cbidr_engine.indexes"
    )
    rows, sums, squares, centre = db.execute(f"{query} where descriptor = 1", binary=True).fetchone()
    query = "select array_agg(v::real[]) from cases where id in (select id from cbidr_store.slots_1)"
    offsets = np.array(db.execute(query, binary=True).fetchone()[0]) - centre
    assert (rows, squares) == (len(offsets), pytest.approx((offsets**2).sum(), rel=1e-10))
    np.testing.assert_allclose(sums, offsets.sum(axis=0), rtol=0, atol=1e-8)
