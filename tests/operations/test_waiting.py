"""A fault of the machine makes the worker wait and say why. No image is blamed, and no log quotes a patient."""

import os
import subprocess
import sys

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from extractor_worker.jobs import describe
from tests.images.samples import dicom
from tests.operations.films import create_films, film
from tests.support.engine import drain, one, until, work


def problem(client):
    return client.status()[0]["problem"]


def assert_it_recovers(db, client, rows):
    assert (client.failures(), one(db, "select max(attempts) from cbidr.jobs where state = 'queued'") or 0) == ([], 0)
    client.submit("films", "retry")  # which spares the pause
    until(lambda: client.status()[0]["described"] == rows)
    assert (client.failures(), problem(client)) == ([], None)


@pytest.fixture
def small_disk(server):
    folder = server.home / "small-disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("it takes the right to mount a tmpfs")
    server.account.make_private(folder / "tables")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_database_disk(db, url, client, small_disk, logging_worker):
    create_films(db, 200)
    client.attach("films", descriptors=["histogram"])
    db.execute(f"create tablespace small location '{small_disk}/tables'")
    try:
        db.execute("alter table cbidr_store.vectors_1 set tablespace small")
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(2 << 20))
        log = logging_worker(url)
        assert "No space left on device" in until(lambda: problem(client))
        assert "No space left on device" in log()
        (small_disk / "ballast").unlink()
        assert_it_recovers(db, client, 200)
    finally:
        db.execute("alter table cbidr_store.vectors_1 set tablespace pg_default")
        db.execute("drop tablespace small")


def test_missing_weights(db, url, client, tmp_path, logging_worker):
    create_films(db, 3)
    client.attach("films")
    log = logging_worker(url, f"--weights={tmp_path}")
    assert "safetensors are missing" in until(lambda: problem(client))
    assert "safetensors are missing" in log()
    assert (client.failures(), client.status()[0]["pending"]) == ([], 3)


@pytest.mark.parametrize(
    ("setting", "undoing", "said"),
    [
        ("nologin", "login", "not permitted to log in"),
        ("set default_transaction_read_only = on", "reset all", "read-only transaction"),
    ],
)
def test_a_lost_connection(db, url, client, logging_worker, setting, undoing, said):
    role = f"worker_of_{db.info.dbname}"
    db.execute(f"create role {role} login in role cbidr_worker")
    create_films(db, 40)
    client.attach("films", descriptors=["histogram"])
    log = logging_worker(make_conninfo(url, user=role))
    until(lambda: client.status()[0]["described"] == 40)
    db.execute(f"alter role {role} {setting}")
    db.execute("select pg_terminate_backend(pid) from pg_stat_activity where usename = %s", [role])
    db.execute("insert into films values (40, %b)", [film(40)])
    until(lambda: said in log())
    assert client.status()[0]["workers"] == 0
    db.execute(f"alter role {role} {undoing}")
    assert_it_recovers(db, client, 41)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (OSError(28, "No space left on device", "/scans/Jane Doe.dcm"), "No space left on device"),
        (MemoryError(), "there is not enough memory"),
        (psycopg.OperationalError("too many clients already"), "too many clients already"),
    ],
)
def test_faults_of_the_workers_machine(db, url, client, monkeypatch, error, said):
    def fail(*_):
        raise error

    create_films(db, 3)
    client.attach("films", descriptors=["histogram"])
    drain(url)
    db.execute("update films set image = %b where id = 0", [film(9)])
    monkeypatch.setattr(describe, "source_reader", fail)
    work(url)
    assert (problem(client), client.failures(), client.jobs()[0]["attempts"]) == (said, [], 0)


def test_no_log_quotes_a_patient(server, db, url, client, tmp_path, logging_worker):
    scans = tmp_path / "scans"
    scans.mkdir()
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8)
    odd = dicom(pixels, PatientName="Doe^Jane", SpecificCharacterSet="ISO_IR 100").replace(b"ISO_IR 100", b"Doe Jane  ")
    for name, content in {"odd": odd, "cut": odd[:-40], "text": b"Jane Doe", "good": film(0)}.items():
        (scans / f"Jane Doe {name}.dcm").write_bytes(content)
    db.execute("create table films (id serial primary key, image text, patient text default 'Jane Doe')")
    paths = [*map(str, scans.iterdir()), f"{scans}/Jane Doe lost.dcm", "/Jane Doe.dcm"]
    db.execute("insert into films (image) select unnest(%s::text[])", [paths])
    client.attach("films", patient="patient", descriptors=["histogram"])
    log = logging_worker(url, f"--root={scans}")
    until(lambda: client.status()[0]["pending"] == 0)
    assert len(client.failures()) == 4

    # An error that nothing expects, with the name in its message, its detail and its context.
    db.execute("""
        create function sabotage() returns trigger language plpgsql as $$ begin
            execute 'do $x$ begin raise ''Jane Doe'' using detail = ''Jane Doe'', errcode = ''22P02''; end $x$';
        end $$;
        create trigger sabotage before insert on cbidr_store.vectors_1 execute function sabotage();
        insert into films (image) select image from films where image like '%good%'""")
    until(lambda: "unexpected error" in log())
    with pytest.raises(psycopg.Error, match="Jane Doe"):
        client.search("films", like_id=1, filter={"id": "Jane Doe"})
    assert "in store\n" in log()
    assert "SQLSTATE 22P02" in log()
    assert "Doe" not in f"{log()} {server.log.read_text()} {client.failures()} {client.jobs()} {client.status()}"


def test_libraries_warnings_and_uncaught_errors_quote_nothing():
    program = """if True:
        import logging, os, threading, warnings
        from cbidr_sql import logs
        logs.configure()
        name = os.environ["PATIENT"]
        warnings.warn(name)
        logging.getLogger("tifffile").warning("odd tag %s", name)
        (thread := threading.Thread(target=open, args=[name])).start()
        thread.join()
        try:
            int(name)
        except ValueError as error:
            raise KeyError(name) from error"""
    environment = os.environ | {"PATIENT": "Jane Doe"}
    log = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True).stderr
    assert "Doe" not in log
    assert all(word in log for word in ("UserWarning", "tifffile", "No such file", "ValueError", "KeyError"))
