"""A thread that claims jobs and runs them, one at a time, on a connection of its own."""

import logging
import threading
import time
from datetime import timedelta

import psycopg

from cbidr_sql.causes import impersonal, passes
from cbidr_sql.errors import one_line
from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed, JobGone
from extractor_worker.loading import load_module

LEASE = timedelta(minutes=1)
LOCK_TIMEOUT = "2s"
MAX_DEATHS = 5  # of a long job's worker, between two checkpoints; describing is never given up for those
MAX_ATTEMPTS = 3  # for errors that nothing here expects

log = logging.getLogger(__name__)


class Lane(threading.Thread):
    def __init__(self, url: str, lanes: list[str]) -> None:
        """`lanes` are those of the job kinds to take: urgent, bulk or long."""
        super().__init__(daemon=True)
        self.url = url
        self.lanes = lanes
        self.job: Job | None = None
        self.last_busy = time.monotonic()
        self._worker: int | None = None
        self._woken = threading.Event()
        self._stopped = False
        self._decoder = Decoder()

    def wake(self, worker: int) -> None:
        self._worker = worker
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        self._decoder.close()

    def run(self) -> None:
        interrupted: Job | None = None
        while self._woken.wait() and not self._stopped:
            try:
                with Engine(self.url) as engine:
                    if interrupted:
                        interrupted.postpone(engine, "the connection was lost", timedelta(0))
                    self._serve(engine)
            except psycopg.Error as error:
                log.warning("a lane waits for the database: %s", impersonal(error))
                interrupted, self.job = self.job, None
                self._woken.clear()

    def _serve(self, engine: Engine) -> None:
        query = "select name from job_kinds where lane = any(%s)"
        kinds = [row.name for row in engine.connection.execute(query, [self.lanes])]
        if "long" not in self.lanes:
            engine.connection.execute("select set_config('lock_timeout', %s, false)", [LOCK_TIMEOUT])
        while self._woken.wait() and not self._stopped:
            self._woken.clear()
            self._claim(engine, kinds)
            while job := self.job:
                self._attempt(engine, job)
                self.job, self.last_busy = None, time.monotonic()
                # Scheduling reads the whole queue, so a long run of these jobs leaves it to the workers' polling.
                if not (self._claim(engine, kinds) == job.kind == "describe"):
                    engine.call("wake_workers")

    def _claim(self, engine: Engine, kinds: list[str]) -> str | None:
        """Take the next job, if there is one, and return its kind."""
        for row in [] if self._stopped else engine.rows("claim", self._worker, kinds, LEASE):
            self.job = Job(row.id, row.collection, row.kind, row.options, row.worker, row.attempts)
        return self.job.kind if self.job else None

    def _attempt(self, engine: Engine, job: Job) -> None:
        kind = None
        try:
            if "long" in self.lanes and job.attempts > MAX_DEATHS:
                raise JobFailed(f"its worker ended {MAX_DEATHS} times before it got on; it may need more memory")
            kind = load_module(f"extractor_worker.jobs.{job.kind}")
            engine.learn_vectors()
            result = kind.run(job, engine, self._decoder)
            if "long" in self.lanes:  # it may have stored something of rows that were deleted meanwhile
                engine.call("forget_notes", job.collection)
            job.finish(engine, result=result)
        except JobGone:
            log.info("job %s (%s) was cancelled or taken over", job.id, job.kind)
        except JobFailed as error:
            job.finish(engine, str(error))
        except Exception as error:
            if engine.connection.broken or self._stopped:
                raise psycopg.OperationalError(impersonal(error)) from error
            # Only a long job's message is kept to its submitter, who may read every row.
            cause = one_line(error) if "long" in self.lanes else impersonal(error)
            state = getattr(error, "sqlstate", None) or ""
            if isinstance(error, psycopg.errors.LockNotAvailable):
                job.postpone(engine, None, timedelta(0))
                engine.call("postpone_collection", job.collection, "another session holds a lock", timedelta(seconds=4))
                return
            if passes(error) and not (isinstance(error, MemoryError) and "long" in self.lanes):
                log.warning("%s of collection %s waits: %s", job.kind, job.collection, impersonal(error))
                job.postpone(engine, cause, timedelta(seconds=0 if state.startswith("40") else 15))
                return
            log.exception("job %s (%s) met an unexpected error", job.id, job.kind)
            cause += "" if "long" in self.lanes else "; the worker's log shows where"
            if job.attempts >= MAX_ATTEMPTS and not hasattr(kind, "NEVER_FAILS"):
                getattr(kind, "give_up", lambda *_: None)(job, engine, cause)
                job.finish(engine, cause)
            else:
                job.postpone(engine, cause, timedelta(seconds=min(job.attempts**3, 600)), counts=True)
