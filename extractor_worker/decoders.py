"""Decoding on every core."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import LifoQueue
from typing import Self, TypeVar

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import cores

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Decoders:
    """A thread and a decoder for each core. Processes start as they are needed, after the one that is lent."""

    def __init__(self, lent: Decoder | None = None) -> None:
        self._own = [Decoder() for _ in range(cores() - bool(lent))]
        self._idle: LifoQueue[Decoder] = LifoQueue()
        for decoder in filter(None, [*self._own, lent]):
            self._idle.put(decoder)
        self._threads = ThreadPoolExecutor(cores())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for decoder in self._own:
            decoder.close()

    def map(self, work: Callable[[Item, Decoder], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        def run(item: Item) -> Outcome:
            decoder = self._idle.get()
            try:
                return work(item, decoder)
            finally:
                self._idle.put(decoder)

        return self._threads.map(run, items)
