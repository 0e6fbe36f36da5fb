"""The worker's main thread: it listens, schedules upkeep, renews leases, and wakes the lanes."""

import logging
import time
from dataclasses import dataclass

import psutil
import psycopg

from cbidr_sql.causes import impersonal
from extractor_worker.engine import Engine
from extractor_worker.lane import LEASE, Lane
from extractor_worker.plugin_watch import PluginWatch

POLL_SECONDS = 2.0
MIN_PAUSE_SECONDS = 0.01  # lets a burst of single inserts share one job
SWEEP_SECONDS = 60.0
WATCH_LANES = 2  # so that one silent PACS leaves a lane to the others
WATCH_GRACE_SECONDS = 5.0  # how long an idle worker stays for a sync that came round by the clock
PLUGIN_SECONDS = 20.0  # how long plug-ins may hold up the start

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lifetime:
    """The worker returns after `idle_seconds` without due work, or when process `pid` ends."""

    idle_seconds: float | None = None
    pid: int | None = None

    def outlived(self) -> bool:
        try:
            return self.pid is not None and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


class Worker:
    def __init__(self, url: str, threads: int, lifetime: Lifetime) -> None:
        self.url = url
        self.lifetime = lifetime
        # Uploads never wait behind bulk work, nor does that behind a job that trains.
        self.urgent = Lane(url, ["urgent"])
        served = [["long"], *[["urgent", "bulk"]] * threads, *[["watch"]] * WATCH_LANES]
        self.lanes = [self.urgent, *(Lane(url, lanes) for lanes in served)]
        self.last_busy = time.monotonic()

    def run(self) -> None:
        for lane in self.lanes:
            lane.start()
        plugins = PluginWatch(self.url)
        plugins.start()
        plugins.has_looked.wait(PLUGIN_SECONDS)  # whoever waits for a worker can then add its plug-ins at once
        try:
            while not self.lifetime.outlived():
                try:
                    with Engine(self.url) as engine:
                        return self._serve(engine)
                except (psycopg.OperationalError, psycopg.InternalError) as error:  # a read-only server gives these
                    log.warning("waiting for the database: %s", impersonal(error))
                    if self.lifetime.idle_seconds and self._idle_too_long():
                        return
                    time.sleep(0.5)
        finally:
            plugins.stopped.set()
            for lane in self.lanes:
                lane.stop()

    def _idle_too_long(self, grace: float = 0) -> bool:
        limit = self.lifetime.idle_seconds
        return limit is not None and time.monotonic() - max(self.last_busy, self.urgent.last_busy) >= limit + grace

    def _serve(self, engine: Engine) -> None:
        engine.connection.execute("listen cbidr")
        engine.call("resume_postponed")
        worker: int = engine.call("register_worker")
        log.info("worker %s is ready", worker)
        next_sweep = 0.0
        while not self.lifetime.outlived():
            if time.monotonic() >= next_sweep:
                engine.call("sweep")
                next_sweep = time.monotonic() + SWEEP_SECONDS
            held = [job.id for lane in self.lanes if (job := lane.job)]
            engine.call("renew_leases", worker, held, LEASE)
            # Asked first: a job that ends after this may leave upkeep to schedule.
            before = engine.call("open_work")
            engine.call("schedule_upkeep")
            now = engine.call("open_work")
            if before.working or now.working:
                self.last_busy = time.monotonic()
            if before.due and not now.due:
                continue
            if not (before.working or now.working) and self._idle_too_long(WATCH_GRACE_SECONDS if now.due else 0):
                return
            for lane in self.lanes:
                if now.watching if "watch" in lane.lanes else now.due:  # a lane connects when it is first woken
                    lane.wake(worker)
            if list(engine.connection.notifies(timeout=POLL_SECONDS, stop_after=1)):
                self.urgent.wake(worker)  # an upload waits for neither the pause nor the scheduling
                list(engine.connection.notifies(timeout=MIN_PAUSE_SECONDS))
