"""A thread that tells the database of the plug-ins that are installed here, also after the worker has started."""

import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from pathlib import Path

import psycopg

from cbidr_sql.errors import Unavailable, one_line
from extractor_worker.engine import Engine
from extractor_worker.extractors import plugins

POLL_SECONDS = 0.5
RETRY_SECONDS = 60  # for those that are broken

Offer = tuple[str, str, str | None]  # its name, the object that it names, and its package's version

log = logging.getLogger(__name__)


class PluginWatch(threading.Thread):
    def __init__(self, url: str) -> None:
        super().__init__(daemon=True)
        self.url = url
        self.has_looked = threading.Event()
        self.stopped = threading.Event()
        self._settled: set[Offer] = set()

    def run(self) -> None:
        try:
            self._watch()
        finally:
            self.has_looked.set()

    def _watch(self) -> None:
        seen, next_retry = None, 0.0
        while not self.stopped.is_set():
            # Installing a package changes its folder, and that is far cheaper to see than reading every package.
            folders = [path.stat().st_mtime_ns for path in map(Path, sys.path) if path.exists()]
            if folders != seen or time.monotonic() >= next_retry:
                offers = {(p.name, p.value, p.dist and p.dist.version) for p in entry_points(group=plugins.GROUP)}
                self._settled &= offers
                with ThreadPoolExecutor() as pool:
                    list(pool.map(self._register, offers - self._settled))
                seen, next_retry = folders, time.monotonic() + RETRY_SECONDS
                self.has_looked.set()
            self.stopped.wait(POLL_SECONDS)

    def _register(self, offer: Offer) -> None:
        name, facts, problem = offer[0], plugins.Facts(0, True, ""), None
        try:
            facts = plugins.inspect(name)
        except Unavailable as error:
            log.warning("%s", problem := str(error))
        try:
            with Engine(self.url) as engine:
                engine.call("register_plugin", name, facts.dimensions, facts.signed, facts.version, problem)
        except psycopg.Error as error:
            log.warning('plug-in "%s" was not registered: %s', name, one_line(error))
            if not isinstance(error, psycopg.errors.ReservedName):
                return
        if problem is None:
            self._settled.add(offer)
