"""One database, worker, viewer and browser for these tests. Those that write keep to cases of their own."""

import os
import shutil
import subprocess

import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND
from tests.support.engine import one, until
from tests.viewer.serving import create_collections, serving


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("viewer")


@pytest.fixture(scope="session")
def stocked_url(server, folder):
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("create database viewer template installed")
    url = make_conninfo(server.url, dbname="viewer")
    command = [*WORKER_COMMAND, f"--database={url}", "--threads=1", f"--root={folder}"]
    worker = subprocess.Popen(command, env=os.environ | {"CBIDR_HOME": str(folder)})
    try:
        with psycopg.connect(url, autocommit=True) as db:
            create_collections(db)
            until(lambda: one(db, "select cbidr_engine.live_workers()"))
            for collection in Client(db).collections():
                Client(db).wait(collection["collection"])
        yield url
    finally:
        worker.terminate()
        worker.wait()


@pytest.fixture
def db(stocked_url):
    with psycopg.connect(stocked_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def client(db):
    return Client(db)


@pytest.fixture(scope="session")
def viewer(stocked_url, folder):
    with serving(stocked_url, folder, "--port=0", "--max-upload=2") as viewer:
        yield viewer
    assert "Traceback" not in viewer.log.read_text()


@pytest.fixture(scope="session")
def api(viewer):
    with viewer.api() as api:
        yield api


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def tab(browser):
    """A test fails if its page throws, breaks its security policy, or asks another host for anything."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, permissions=["clipboard-read", "clipboard-write"])
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "console", lambda line: line.type == "error" and "status of 4" not in line.text and faults.append(line.text)
    )
    page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def visit(tab, viewer):
    def visit(place):
        tab.add_init_script(f"sessionStorage.setItem('token', '{viewer.link.partition('token=')[2]}')")
        tab.goto(f"{viewer.origin}/#{place}")
        return tab

    return visit
