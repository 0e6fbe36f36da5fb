"""Files are decoded in a few child processes, so that none can hang or crash the viewer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from cbidr_sql.sources.decoder import Decoder

PROCESSES = 3
TIME_LIMIT_SECONDS = 30


class Decoders:
    """A request waits for its turn without holding a thread, so slow files delay only other pictures."""

    def __init__(self) -> None:
        self._all = [Decoder(TIME_LIMIT_SECONDS) for _ in range(PROCESSES)]
        self._idle = list(self._all)
        self._turns = anyio.Semaphore(PROCESSES)

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Decoder]:
        async with self._turns:
            decoder = self._idle.pop()
            try:
                yield decoder
            finally:
                self._idle.append(decoder)

    def close(self) -> None:
        for decoder in self._all:
            decoder.close()
