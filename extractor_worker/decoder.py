"""Decoding in a child process, so that a codec that crashes or hangs takes nothing else with it."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from cbidr_sql.errors import Unavailable
from cbidr_sql.images.errors import ImageError
from cbidr_sql.sources import Source, open_source, roots

if TYPE_CHECKING:
    from cbidr_sql.images.picture import Picture

TIME_LIMIT_SECONDS = 120

Step = Callable[["Picture"], Any]


def _serve(pipe: Connection, time_limit: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pipe.send(None)
    while True:
        try:
            source, allowed, steps = pipe.recv()
        except EOFError:
            return
        signal.alarm(time_limit)  # unhandled, it ends even a codec that is stuck in C, and an orphan too
        try:
            picture = open_source(source, allowed)
            reply: Any = [step(picture) for step in steps]
        except (ImageError, Unavailable, OSError) as error:
            reply = error
        except ImportError as error:
            reply = Unavailable(f"a decoder is not installed: {error}")
        except Exception as error:
            reply = ImageError(f"the image could not be prepared ({type(error).__name__})")
        signal.alarm(0)
        pipe.send(reply)


class Decoder:
    def __init__(self, time_limit: int = TIME_LIMIT_SECONDS) -> None:
        self.time_limit = time_limit
        self._child: tuple[BaseProcess, Connection] | None = None

    def prepare(self, source: Source, steps: Sequence[Step]) -> list[Any]:
        """Each step's result on the one decoded picture. Raises ImageError for the image's own faults."""
        # A child may have been killed for another reason, so an image is blamed only for a second crash.
        for _ in range(2):
            process, pipe = self._child = self._child or self._start()
            try:
                pipe.send((source, roots.allowed() if isinstance(source.image, str) else [], steps))
                reply = pipe.recv()
            except (EOFError, OSError):
                self.close()
                if process.exitcode == -signal.SIGALRM:
                    raise ImageError(f"decoding took longer than {self.time_limit} seconds") from None
                continue
            if isinstance(reply, Exception):
                raise reply
            return list(reply)
        raise ImageError(f"the decoder crashed on this image (exit status {process.exitcode})")

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child[0].kill()
            child[0].join()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")  # a fork would share the database connections
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self.time_limit), daemon=True)
        process.start()
        theirs.close()
        try:
            ours.recv()
        except EOFError:
            raise Unavailable("the decoding process did not start") from None
        return process, ours
