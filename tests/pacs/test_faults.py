"""A PACS that is down, or answers badly, delays work and loses nothing."""

import socket
import threading
import time
from contextlib import closing
from datetime import date

import httpx
import pytest

from cbidr_sql.images.errors import ImageError
from cbidr_sql.pacs import instances, lists, requests
from cbidr_sql.pacs.archive import Archive, PacsUnavailable
from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder
from extractor_worker import loop
from extractor_worker.loop import Lifetime, Worker
from tests.support.engine import one, until, work
from tests.support.orthanc import PASSWORD, USER, instance, uid

FIRST = (uid(0), uid(0, 0, 0), uid(0, 1))


@pytest.fixture
def archive(proxy):
    return Archive("main", proxy.url + "/dicom-web", "dicomweb", USER, PASSWORD)


def capped(path, query, rows_for):
    return rows_for(query)[:3]


def deaf_to_offset(path, query, rows_for):
    return rows_for(query | {"offset": 0})[:3]


def repeating(path, query, rows_for):
    rows = rows_for(query)[:2]
    return rows + rows[:1]


def overlapping(path, query, rows_for):
    return rows_for(query | {"offset": max(int(query.get("offset", 0)) - 1, 0)})[:3]


@pytest.mark.parametrize("fault", [capped, deaf_to_offset, repeating, overlapping])
def test_faulty_paging_still_lists_everything(hospital, archive, fault):
    hospital.fill(studies=7, each=1)
    for number in range(2, 9):  # a server that is deaf to the offset can give no series beyond its cap
        series = number // 3 if fault is deaf_to_offset else 0
        hospital.store(0, number, SeriesInstanceUID=uid(0, 0, series))
    hospital.proxy.change_lists(fault)
    counts = lists.studies(archive)
    assert counts == {uid(study): 8 if study == 0 else 1 for study in range(7)}
    study = lists.study(archive, uid(0))
    assert ({row["sop_instance_uid"] for row in study.instances}, study.complete) == (
        {uid(0, n) for n in range(1, 9)},
        True,
    )


SHORT_LISTS = {
    "empty": lambda path, query, rows_for: [],
    "cut": lambda path, query, rows_for: rows_for(query)[:1] if query.get("offset", "0") == "0" else [],
    "a study left out": lambda path, query, rows_for: [row for row in rows_for(query) if uid(1) not in str(row)],
    "nonsense": lambda path, query, rows_for: [None, 7, {"0020000D": {"Value": ["../x"]}}],
}


def test_a_short_list_deletes_nothing_and_is_told(hospital):
    hospital.fill()
    hospital.register("dicomweb")
    hospital.link()
    for name, fault in SHORT_LISTS.items():
        hospital.proxy.change_lists(fault)
        hospital.sync()
        assert (hospital.uids(), "main" in hospital.problem()) == (hospital.stored_uids(), True), name
    hospital.proxy.mend()
    hospital.delete(2, 2)
    hospital.sync()
    assert (hospital.uids(), hospital.problem()) == (hospital.stored_uids(), None)


@pytest.mark.parametrize("route", ["index", "rest"])
def test_an_emptied_index_or_a_denying_server_deletes_nothing(hospital, route):
    hospital.fill()
    hospital.register(route)
    hospital.link()
    before = hospital.uids()
    hospital.delete(0, 1)
    hospital.proxy.fault = lambda path, query, forward: forward(query) if query else httpx.Response(404)
    hospital.sync()
    assert (hospital.uids(), "no instance at all" in hospital.problem()) == (before, True)
    hospital.proxy.mend()
    hospital.orthanc.empty()
    hospital.sync()
    assert (hospital.uids(), "no instance at all" in hospital.problem()) == (before, True)


def test_one_broken_study_holds_up_no_other(hospital):
    hospital.fill()
    hospital.register("dicomweb")
    hospital.proxy.fault = lambda path, query, forward: httpx.Response(500) if uid(1) in path else forward(query)
    hospital.link()
    assert (len(hospital.uids()), "HTTP 500, for one study" in hospital.problem()) == (4, True)


def test_orthancs_own_root_is_not_taken_for_dicomweb(proxy):
    with pytest.raises(PacsUnavailable, match="the root"):
        lists.studies(Archive("main", proxy.url, "dicomweb", USER, PASSWORD))


def test_a_bad_answer_is_never_the_images_fault(hospital, archive, pictures):
    hospital.store(0, 1)
    assert instances.fetch(archive, FIRST) == instance(pictures[1], 0, 1)

    def cut(answer, headers):
        return httpx.Response(
            200, headers={name: answer.headers[name] for name in headers}, content=answer.content[:-500]
        )

    for fault in [
        lambda *_: None,
        lambda *_: httpx.Response(503),
        lambda *_: httpx.Response(404),
        lambda path, query, forward: forward(query) if query else httpx.Response(500),
        lambda *_: httpx.Response(401),
        lambda *_: httpx.Response(204),
        lambda *_: httpx.Response(200, html="<p>Please sign in"),
        lambda path, query, forward: cut(forward(query), ["content-type"]),
        lambda path, query, forward: cut(forward(query), ["content-type", "content-length"]),
    ]:
        hospital.proxy.fault = fault
        with pytest.raises(PacsUnavailable, match='PACS "main"'):
            instances.fetch(archive, FIRST)


@pytest.mark.parametrize("states_length", [True, False])
def test_answers_are_capped(hospital, archive, monkeypatch, states_length):
    def fault(path, query, forward):
        answer = forward(query)
        if not states_length:
            del answer.headers["content-length"]
        return answer

    hospital.store(0, 1)
    hospital.proxy.fault = fault
    with pytest.raises(ImageError, match="limit of 1,000 bytes"):
        instances.fetch(archive, FIRST, limit=1000)
    monkeypatch.setattr(lists, "MAX_ANSWER_BYTES", 100)
    with pytest.raises(PacsUnavailable, match="over 100 bytes"):
        lists.studies(archive)


def test_after_one_timeout_nobody_waits_until_it_answers_again(hospital, archive, monkeypatch):
    hospital.store(0, 1)
    monkeypatch.setattr(requests, "TIMEOUT", httpx.Timeout(0.3))
    awake = threading.Event()
    hospital.proxy.fault = lambda path, query, forward: awake.wait() and forward(query)
    for _ in range(5):
        with pytest.raises(PacsUnavailable, match="in time"):
            instances.fetch(archive, FIRST)
    assert sum("instances" in path for path in hospital.proxy.paths) == 1
    monkeypatch.undo()
    awake.set()
    until(lambda: archive not in requests._silent)
    assert instances.fetch(archive, FIRST)


def test_images_wait_for_the_pacs_and_a_vanished_one_goes(hospital, db, client):
    hospital.fill()
    hospital.register()
    hospital.proxy.go_down()
    hospital.link(descriptors=["mobilenetv2"])
    status = client.status("cases")[0]
    assert (status["pending"], status["failed"], 'PACS "main"' in status["problem"]) == (6, 0, True)

    hospital.delete(0, 1)
    statuses = {uid(1, 1): [404] * 99, uid(0, 2): [500] * 99, uid(2, 1): [503] * 99, uid(2, 2): [500]}
    hospital.proxy.fault = lambda path, query, forward: (
        httpx.Response(left.pop()) if (left := statuses.get(path.rpartition("/")[2])) else forward(query)
    )
    work(hospital.url)
    status = client.status("cases")[0]
    assert (status["described"], status["pending"], status["failed"]) == (2, 1, 3)

    hospital.proxy.mend()
    hospital.sync()
    status = client.status("cases")[0]
    assert (status["rows"], status["described"], status["problem"]) == (5, 5, None)


def test_the_decoders_time_limit_does_not_blame_an_image_for_a_slow_pacs(proxy, archive):
    proxy.fault = lambda *_: time.sleep(1.5)
    source = Source("pacs://main/" + "/".join(FIRST), archive=archive)
    with closing(Decoder(time_limit=1)) as decoder, pytest.raises(PacsUnavailable, match="broke off"):
        decoder.prepare(source, [repr])


def test_fetching_goes_on_while_images_are_described(hospital, db):
    """The last instance is sent only once others have descriptors, and two must be asked for at once."""
    hospital.fill(studies=4, each=5)
    hospital.register()
    pair = threading.Barrier(2, timeout=30)

    def fault(path, query, forward):
        if path.endswith((uid(0, 1), uid(0, 2))):
            pair.wait()
        elif path.endswith(uid(3, 5)):
            until(lambda: one(db, "select count(*) from cbidr.cases_descriptors"), 15)
        return forward(query)

    hospital.proxy.fault = fault
    hospital.link(descriptors=["mobilenetv2"])
    assert one(db, "select described from cbidr.status") == 20


def test_a_silent_pacs_holds_up_neither_waiting_nor_draining_nor_others(hospital, db, client, monkeypatch):
    hospital.fill()
    hospital.register("dicomweb")
    hospital.link(clinical=["study_date"])
    asked, awake = threading.Event(), threading.Event()
    hospital.proxy.fault = lambda *_: asked.set() or (awake.wait() and None)
    monkeypatch.setattr(loop, "WATCH_GRACE_SECONDS", 0.5)
    db.execute("update cbidr_engine.links set next_sync = now()")
    db.execute("create table other (id int primary key, v vector(1)); insert into other values (1, '[1]')")
    client.attach("other", embedding="v")
    try:
        work(hospital.url)
        assert asked.wait(10)
        assert db.execute("select kind, state from cbidr.jobs").fetchall() == [("follow", "running")]
        db.execute("call cbidr.wait('cases', timeout => '0')")
        assert client.status("other")[0]["described"] == 1
        assert len(client.search("cases", clinical={"study_date": "2010-03-04"}, k=2)) == 2
    finally:
        awake.set()
    assert "broke off" in until(hospital.problem)


def test_an_index_that_does_not_answer_is_given_up(hospital, db, monkeypatch):
    hospital.fill(1)
    hospital.register()
    hospital.link()
    monkeypatch.setattr("extractor_worker.pacs.syncing.CHECK_TIMEOUT", "200ms")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        db.execute(f"alter server cbidr_pacs_main options (set host '127.0.0.1', set port '{silent.getsockname()[1]}')")
        hospital.sync()
    assert ("within 200ms" in hospital.problem(), len(hospital.uids())) == (True, 2)
    db.execute("call cbidr.wait('cases', timeout => '0')")


def test_the_worker_follows_by_itself_and_still_leaves_when_idle(hospital, db, monkeypatch):
    monkeypatch.setattr(loop, "POLL_SECONDS", 0.1)
    hospital.fill(2)
    hospital.register("dicomweb", reconcile_every="1 second")
    hospital.link()
    worker = Worker(hospital.url, 1, Lifetime())
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        hospital.store(5, 1, StudyDate=f"{date.today():%Y%m%d}")
        until(lambda: uid(5, 1) in hospital.uids())
        hospital.delete(0, 1)
        db.execute("update cbidr_engine.links set next_round = now()")
        until(lambda: uid(0, 1) not in hospital.uids())
    finally:
        worker.lifetime = Lifetime(idle_seconds=2.5)  # longer than the pause between two syncs
        thread.join(30)
    assert not thread.is_alive()
