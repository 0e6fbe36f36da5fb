"""What a monitor sees."""

from extractor_worker.engine import Engine
from tests.operations.films import create_films, film
from tests.support.commands import cbidr, error_of
from tests.support.engine import drain


def test_the_backlog_has_an_age_at_every_stage(db, url, client):
    def state():
        (row,) = client.status()
        return row["pending"], row["changes"], row["backlog_seconds"] // 3600

    create_films(db, 3)
    client.attach("films", descriptors=["histogram"])
    db.execute("update cbidr_engine.descriptors set made = made - interval '1 hour'")
    assert state() == (3, 0, 1)
    db.execute("select cbidr_engine.apply_changes(1, '{}', '{}')")
    db.execute("update cbidr_store.pending_1 set at = at - interval '2 hours'")
    assert state() == (3, 0, 2)
    drain(url)
    assert client.status()[0]["backlog_seconds"] == 0
    db.execute("delete from films where id = 0; update cbidr_store.log_1 set at = at - interval '3 hours'")
    assert state() == (0, 1, 3)


def test_the_exit_status(db, url, client, monkeypatch):
    def troubles(*options, status=3):
        return cbidr("status", "--check", *options, status=status).stderr.splitlines()

    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    create_films(db, 3)
    db.execute("update films set image = 'broken' where id = 1; create table plain ()")
    client.attach("films", descriptors=["histogram"])
    drain(url)
    db.execute("insert into films values (9, %b)", [film(9)])
    db.execute("update cbidr_store.log_1 set at = at - interval '1000 seconds'")
    assert "backlog_seconds" in cbidr("status").stdout
    no_worker, old, failed = troubles()
    assert (no_worker, failed) == ("no worker is running", "films: 1 rows failed for histogram")
    assert old.startswith("films: the backlog is 10")
    with Engine(url) as worker:
        worker.call("register_worker")
        assert troubles("films", "--max-age", "2000", "--max-failed", "1", status=0) == []
        db.execute("alter table films disable trigger cbidr_rows")
        assert troubles() == ["films: its trigger cbidr_rows is or was disabled"]
    assert "is not attached" in error_of("status", "plain", "--check")
