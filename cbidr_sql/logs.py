"""Logs without patient data, for the processes that run unattended."""

import logging
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

from cbidr_sql.causes import impersonal

OWN_LOGGERS = ("cbidr_sql", "extractor_worker")
REPEAT_SECONDS = 60

log = logging.getLogger(__name__)


class ImpersonalHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Keeps cbidr's own messages, but of a library's only the origin, and of a traceback only the code."""

    def __init__(self) -> None:
        super().__init__()
        self._written: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        own = record.name.startswith(OWN_LOGGERS)
        lines = [
            record.getMessage() if own else f"{record.name} reported something at {record.filename}:{record.lineno}"
        ]
        text = "\n".join([*lines, *_traceback(record.exc_info[1] if record.exc_info else None)])
        now = time.monotonic()
        self._written = {line: at for line, at in self._written.items() if at > now - REPEAT_SECONDS}
        if text not in self._written:  # a worker that waits would say so twice a second
            self._written[text] = now
            super().emit(logging.makeLogRecord({"msg": text, "levelname": record.levelname}))

    def handleError(self, record: logging.LogRecord) -> None:
        """A log on a full disk is no reason to print more."""


def _traceback(error: BaseException | None) -> Iterator[str]:
    if error is not None:
        yield from _traceback(error.__cause__)
        yield "".join(traceback.format_tb(error.__traceback__)) + impersonal(error)


def configure() -> None:
    """Send this process's log records, warnings and uncaught errors to standard error, made impersonal."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[ImpersonalHandler()], force=True)
    warnings.showwarning = lambda _, category, file, line, *__: log.warning(
        "%s at %s:%s", category.__name__, Path(file).name, line
    )
    sys.excepthook = lambda _, error, __: log.error("the process met an unexpected error", exc_info=error)
    threading.excepthook = lambda ended: log.error("a thread met an unexpected error", exc_info=ended.exc_value)
