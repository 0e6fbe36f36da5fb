"""Progress bars, on standard error."""

import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from rich import progress
from rich.console import Console

from cbidr_sql.cli import printable
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError

STALLED_SECONDS = 5  # of postponed work and no progress, before a command stops waiting


def progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        refresh_per_second=4,
    )


def _pauses() -> Iterator[float]:
    """A twentieth of the time waited so far, so that a short job's end is seen at once."""
    started = time.monotonic()
    while True:
        yield min(0.01 + (time.monotonic() - started) / 20, 0.2)


def _show(bar: progress.Progress, client: Client, name: str | None) -> float:
    """Update the bar, and return how long to pause: counting must not slow the worker on a large table."""
    started = time.monotonic()
    if not bar.disable:
        rows = client.status(name)
        total, pending = (sum(row[key] or 0 for row in rows) for key in ("rows", "pending"))
        if not bar.tasks:
            bar.add_task("")
        if pending:
            bar.update(bar.task_ids[0], description="Describing", total=total, completed=total - pending)
        else:
            shares = [job["progress"] for job in client.jobs(name) if job["kind"] == "upkeep"]
            bar.update(bar.task_ids[0], description="Indexing", total=100, completed=100 * max(shares, default=0))
    return max(0.1, 50 * (time.monotonic() - started))


@contextmanager
def watching_backlog(client: Client, name: str | None = None) -> Iterator[None]:
    """Show the worker's progress while the body runs."""
    finished = threading.Event()

    def watch() -> None:
        with progress_bar() as bar, suppress(psycopg.OperationalError):
            while not finished.wait(_show(bar, client, name)):
                pass

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def run_job(client: Client, name: str, kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Submit a job, show its progress, and return its result. Ctrl-C cancels it."""
    client.ensure_worker()
    job = client.submit(name, kind, options)
    query = """
        select finished is not null, progress, coalesce('waiting: ' || message, stage, 'queued')
        from cbidr.jobs where id = %s"""
    told, pauses = None, _pauses()
    try:
        with progress_bar() as bar:
            task = bar.add_task("", total=100)
            while not (state := client.connection.execute(query, [job]).fetchall()[0])[0]:
                _, share, stage = state
                bar.update(task, completed=100 * share, description=printable(stage))
                if bar.disable and stage.startswith("waiting: ") and stage != told:
                    print(printable(told := stage), file=sys.stderr)
                client.ensure_worker()
                time.sleep(next(pauses))
    except KeyboardInterrupt:
        client.cancel(name, job)
        raise
    return client.result(name, job)


def wait_for_descriptors(client: Client, name: str) -> None:
    """Return when the backlog is done. Raises if the work is held up; it then goes on without this command."""
    query = "select busy, held_up from cbidr_engine.backlog((cbidr_engine.collection_of(%s)).id)"
    last_free, pauses = time.monotonic(), _pauses()
    with watching_backlog(client, name):
        while True:
            busy, held_up = client.connection.execute(query, [name]).fetchall()[0]
            if not busy:
                return
            client.ensure_worker()
            if not held_up:
                last_free = time.monotonic()
            elif time.monotonic() - last_free > STALLED_SECONDS:
                raise CbidrError(f"the rows are stored, but describing them has to wait: {held_up}")
            time.sleep(next(pauses))
