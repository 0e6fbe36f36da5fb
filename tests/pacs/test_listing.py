"""Following a PACS over DICOMweb alone, one turn at a time."""

import threading
from datetime import date

import httpx
import pytest

from cbidr_sql.pacs import lists, requests
from extractor_worker.engine import Engine
from extractor_worker.pacs import listing
from extractor_worker.pacs.syncing import take_turn
from tests.support.engine import one, until
from tests.support.orthanc import uid

TODAY = f"{date.today():%Y%m%d}"


@pytest.fixture
def turns(hospital, db):
    """Takes turns as the clock would, with no reconciliation due after the first."""
    hospital.register("dicomweb", reconcile_every="1 day")
    hospital.call("link_pacs", collection="cases", pacs="main", descriptors=[])
    with Engine(hospital.url) as engine:

        def take(count):
            for _ in range(count):
                db.execute("update cbidr_engine.archives set next_sweep = now()")
                take_turn(engine, one(db, "select collection from cbidr_engine.links"))

        yield take


def is_asked(db):
    return one(db, "select asked is not null from cbidr_engine.links")


def test_old_studies_are_swept_a_page_at_a_time(hospital, turns, monkeypatch):
    monkeypatch.setattr(lists, "SWEEP_ROWS", 2)
    hospital.fill(studies=5, each=1)
    turns(3)
    for study in (0, 4, 7):
        hospital.store(study, 2, StudyDate=f"20{study + 10}0304")
    turns(4)
    assert hospital.uids() == hospital.stored_uids()

    hospital.proxy.paths.clear()
    turns(1)
    assert len(hospital.proxy.paths) <= 3  # the recent studies, a page, and perhaps the end of the list


def test_studies_without_counts_do_not_keep_a_sync_from_ending(hospital, db, turns, monkeypatch):
    monkeypatch.setattr(listing, "SLICE_SECONDS", 0.001)  # one study a turn
    hospital.proxy.change_lists(lambda path, query, rows_for: [row | {lists.IN_STUDY: {}} for row in rows_for(query)])
    for study in range(3):
        hospital.store(study, 1, StudyDate=TODAY)
    turns(8)
    assert (is_asked(db), len(hospital.uids())) == (False, 3)

    for study in range(3):
        hospital.store(study, 2, StudyDate=TODAY)
    db.execute("update cbidr_engine.listed_studies set next_look = now()")
    turns(3)
    assert hospital.uids() == hospital.stored_uids()


def test_a_study_that_times_out_holds_up_no_other(hospital, db, turns, monkeypatch):
    awake = threading.Event()

    def fault(path, query, forward):
        if query.get("StudyInstanceUID") == uid(0):
            awake.wait()
        return forward(query)

    monkeypatch.setattr(requests, "TIMEOUT", httpx.Timeout(1))
    hospital.proxy.fault = fault
    for study in range(2):
        hospital.store(study, 1, StudyDate=TODAY)
    try:
        for _ in range(3):
            turns(1)
            until(lambda: not requests._silent)
    finally:
        awake.set()
    assert hospital.uids() == {uid(1, 1)}

    monkeypatch.undo()
    db.execute("update cbidr_engine.listed_studies set next_look = now()")
    turns(1)
    assert hospital.uids() == hospital.stored_uids()


def test_a_pacs_that_will_not_list_everything_still_gives_what_is_new(hospital, turns):
    hospital.proxy.fault = lambda path, query, forward: (
        httpx.Response(400) if path.endswith("/studies") and query.keys() <= {"limit", "offset"} else forward(query)
    )
    turns(1)
    hospital.store(0, 1, StudyDate=TODAY)
    turns(1)
    assert (hospital.uids(), "HTTP 400" in hospital.problem()) == ({uid(0, 1)}, True)
