"""Decoding in a child process, so that a codec that crashes or hangs takes nothing else with it."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from cbidr_sql import logs
from cbidr_sql.errors import Unavailable
from cbidr_sql.images.errors import ImageError
from cbidr_sql.sources import Source, fetched, open_source, roots

if TYPE_CHECKING:
    from cbidr_sql.images.picture import Picture

TIME_LIMIT_SECONDS = 120

Step = Callable[["Picture"], Any]


def _serve(pipe: Connection, time_limit: int) -> None:
    """Answers once for the decoding and then once for each step, so that a crash shows whose it was."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logs.configure()  # parsers quote the values that they dislike
    with suppress(EOFError, ConnectionError):  # the worker has gone
        pipe.send(None)
        while True:
            source, allowed, steps = pipe.recv()
            picture = _attempt(time_limit, open_source, source, allowed)
            if isinstance(picture, Exception):
                pipe.send(picture)
                continue
            pipe.send(None)
            for step in steps:
                pipe.send(_attempt(time_limit, step, picture))


def _attempt(time_limit: int, function: Callable[..., Any], *arguments: Any) -> Any:
    signal.alarm(time_limit)  # unhandled, it ends even a codec that is stuck in C, and an orphan too
    try:
        return function(*arguments)
    except (ImageError, Unavailable, OSError) as error:
        return error
    except ImportError as error:
        return Unavailable(f"a library is not installed: {error}")
    except Exception as error:
        return ImageError(f"the image could not be prepared ({type(error).__name__})")
    finally:
        signal.alarm(0)


class Decoder:
    def __init__(self, time_limit: int = TIME_LIMIT_SECONDS) -> None:
        self.time_limit = time_limit
        self._child: tuple[BaseProcess, Connection] | None = None

    def prepare(self, source: Source, steps: Sequence[Step]) -> list[Any]:
        """Each step's result on the one decoded picture, or its error in that place.

        Raises ImageError for an image that cannot be decoded.
        """
        source = fetched(source)  # here, so that neither a slow PACS nor its credentials reach the child
        results: list[Any] = []
        crashed_at = None
        while len(results) < len(steps):
            process, pipe = self._child = self._child or self._start()
            decoded = False
            try:
                pipe.send((source, roots.allowed() if isinstance(source.image, str) else [], steps[len(results) :]))
                refusal = pipe.recv()
                decoded = refusal is None
                while decoded and len(results) < len(steps):
                    results.append(pipe.recv())
            except (EOFError, OSError):
                self.close()
                stage = "preparing" if decoded else "decoding"
                if process.exitcode == -signal.SIGALRM:
                    refusal = ImageError(f"{stage} took longer than {self.time_limit} seconds")
                elif crashed_at == (stage, len(results)):
                    refusal = ImageError(f"{stage} crashed on this image (exit status {process.exitcode})")
                else:  # a child may have been killed for another reason, so only a second crash is blamed
                    crashed_at = stage, len(results)
                    continue
                if decoded:
                    results.append(refusal)
            if not decoded:
                raise refusal
        return results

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
