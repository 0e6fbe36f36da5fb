"""Fetching instances from a PACS while earlier ones are described."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice

from cbidr_sql.sources import Source, fetched

REQUESTS_AT_ONCE = 4
PART_ROWS = 4
ROWS_AHEAD = 12
MAX_BYTES_AHEAD = 64_000_000  # a larger instance is fetched when its turn comes, by the decoder

SourceOf = Callable[[int], Source | None]


def in_parts(ids: Iterable[int], source_of: SourceOf) -> Iterator[tuple[list[int], SourceOf]]:
    """The ids in parts, each with a `source_of` that raises the error of a row that could not be fetched.

    Unless the first row refers to a PACS there is one part, and nothing is read ahead.
    """
    waiting = deque(ids)
    first = {id: source_of(id) for id in islice(waiting, 1)}

    def read(id: int) -> Source | None:
        return first.pop(id) if id in first else source_of(id)

    if not any(source and source.archive for source in first.values()):
        yield list(waiting), read
        return
    fetching: dict[int, Future[Source | None]] = {}
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        while waiting or fetching:
            while waiting and len(fetching) < ROWS_AHEAD:
                id = waiting.popleft()
                fetching[id] = pool.submit(_fetched, read(id))
            part = {id: fetching.pop(id) for id in list(fetching)[:PART_ROWS]}
            yield list(part), partial(_result, part)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _result(part: dict[int, Future[Source | None]], id: int) -> Source | None:
    return part[id].result()


def _fetched(source: Source | None) -> Source | None:
    from cbidr_sql.pacs.instances import InstanceTooLarge

    try:
        return source and fetched(source, MAX_BYTES_AHEAD)
    except InstanceTooLarge:
        return source
