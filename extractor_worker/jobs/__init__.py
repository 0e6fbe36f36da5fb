"""A module for each kind of job, named after it.

It has `run(job, engine, decoder)`, which may return a result. It raises JobFailed for the input's fault, and
Unavailable to wait. After a few unexpected errors the job fails, once the module's `give_up(job, engine, cause)` has
run, if it has one. A module with `NEVER_FAILS` is tried for ever.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from psycopg.types.json import Jsonb

from extractor_worker.engine import Engine


class JobFailed(Exception):
    """The message is shown to whoever submitted the job."""


class JobGone(Exception):
    """The job was cancelled, or another worker has taken it over."""


@dataclass(frozen=True)
class Job:
    id: int
    collection: int
    kind: str
    options: dict[str, Any]
    worker: int
    attempts: int

    def report(self, engine: Engine, share: float, stage: str) -> None:
        if not engine.call("report_progress", self.id, self.worker, share, stage):
            raise JobGone

    def finish(self, engine: Engine, cause: str | None = None, result: dict[str, Any] | None = None) -> None:
        engine.call("finish", self.id, self.worker, cause, result and Jsonb(result))

    def postpone(self, engine: Engine, cause: str | None, delay: timedelta, *, counts: bool = False) -> None:
        engine.call("postpone", self.id, self.worker, cause, delay, counts)
