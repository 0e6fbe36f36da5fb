"""The server that cbidr runs by itself."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import psycopg
import pytest
from PIL import Image

from cbidr_sql.database import account
from cbidr_sql.database.embedded import EmbeddedServer
from tests.support.commands import cbidr, cbidr_json
from tests.support.engine import one, until

TOP = Path(__file__).parents[2]


@pytest.fixture
def own_server(monkeypatch):
    """In a folder whose name is too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="cbidr it's a long name " + "x" * 60) as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("CBIDR_HOME", folder)
        server = EmbeddedServer(Path(folder))
        yield server
        server.stop()
        shutil.rmtree(server.socket_folder, ignore_errors=True)


def test_two_commands_at_once_start_one_private_durable_server(own_server):
    with ThreadPoolExecutor(3) as pool:
        urls = {result.stdout.strip() for result in pool.map(lambda _: cbidr("db", "url"), range(3))}
    assert urls == {own_server.url}
    assert stat.S_IMODE(own_server.socket_folder.stat().st_mode) == 0o700
    with psycopg.connect(own_server.url) as db:
        settings = [
            one(db, f"show {name}") for name in ("listen_addresses", "fsync", "synchronous_commit", "full_page_writes")
        ]
        assert settings == ["", "on", "on", "on"]
        assert len(one(db, "select cbidr_engine.live_workers()")) == 1
        db.execute("create table kept as select 7 as n")

    (worker,) = (
        p for p in psutil.process_iter(["cmdline"]) if f"--while-pid={own_server.pid()}" in (p.info["cmdline"] or [])
    )
    cbidr("db", "stop")
    until(lambda: not worker.is_running() or worker.status() == "zombie")
    assert cbidr("psql", "-Atc", "table kept").stdout == "7\n"


def test_the_data_folder_pins_the_major_version(own_server):
    EmbeddedServer(own_server.home, new_major="16").start()
    cbidr("db", "stop")
    assert cbidr("psql", "-Atc", "show server_version").stdout.startswith("16.")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_without_user_namespaces_uses_another_account(own_server, monkeypatch):
    monkeypatch.setattr(account, "NAMESPACE", ("false",))
    own_server.start()
    assert psutil.Process(own_server.pid()).username() == account.STAND_IN
    assert cbidr_json("status") == []


def test_the_demo_from_a_wheel_in_another_folder(own_server, tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, TOP], check=True)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "from cbidr_sql.database import schema; print(schema.MIGRATIONS)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True, **elsewhere).startswith(str(site))
    for added in (60, 0):
        output = cbidr("demo", **elsewhere).stdout
        assert "made up by cbidr" in output
        assert f"{added} added" in output
        assert output.count(".png  spiculated mass") == 5
    assert Image.open(own_server.home / "demo" / "hits.png").width > 1000
