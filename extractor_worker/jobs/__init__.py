"""A module for each kind of job, named after it.

It has `run(job, engine, decoder)`. With `give_up(job, engine, cause)`, the job fails after a few unexpected
errors; without, it is tried for ever. `run` raises JobFailed for the input's fault, and Unavailable to wait.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from extractor_worker.engine import Engine


class JobFailed(Exception):
    """The message is shown to whoever submitted the job."""


@dataclass(frozen=True)
class Job:
    id: int
    collection: int
    kind: str
    options: dict[str, Any]
    worker: int
    attempts: int

    def finish(self, engine: Engine, cause: str | None = None) -> None:
        engine.call("finish", self.id, self.worker, cause)

    def postpone(self, engine: Engine, cause: str, delay: timedelta, *, counts: bool = False) -> None:
        engine.call("postpone", self.id, self.worker, cause, delay, counts)
