"""A long job's progress, and its share among the job's parts."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed

Report = Callable[[float, str], None]  # the share that is done, and the stage
Part = TypeVar("Part")
Outcome = TypeVar("Outcome")


def reporter(job: Job, engine: Engine) -> Report:
    """Tells of a job's progress, at most twice a second. Raises JobGone once it is cancelled."""
    last = 0.0

    def report(share: float, stage: str) -> None:
        nonlocal last
        if time.monotonic() - last > 0.5:
            last = time.monotonic()
            job.report(engine, share, stage)

    return report


def within(report: Report, start: float, end: float, prefix: str = "") -> Report:
    return lambda share, stage: report(start + share * (end - start), prefix + stage)


def attempt(
    parts: Mapping[str, Part], work: Callable[[Part, Report], Outcome], report: Report
) -> tuple[dict[str, Outcome], dict[str, str]]:
    """Each part's outcome, or why it has none: few labels must not stop the work on concepts. Raises if all fail."""
    outcomes, failures = {}, {}
    for n, (name, part) in enumerate(parts.items()):
        try:
            outcomes[name] = work(part, within(report, n / len(parts), (n + 1) / len(parts)))
        except JobFailed as failure:
            failures[name] = str(failure)
    if not outcomes:
        raise JobFailed(
            "; ".join(dict.fromkeys(failures.values())) or "the collection has neither a label nor concepts"
        )
    return outcomes, failures
