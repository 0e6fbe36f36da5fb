"""Extractors: arrays in, arrays out. A module here has `make(options) -> Extractor`, and a row in sql/1_registry."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from cbidr_sql.errors import Unavailable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from cbidr_sql.images.picture import Picture

RETRY_SECONDS = 10  # so that a queue of jobs does not try one download each


class Extractor(Protocol):
    @property
    def step(self) -> Callable[["Picture"], Any]:
        """Makes the input from the picture, in the decoding process. Extractors with equal steps share it."""

    @property
    def fingerprint(self) -> str:
        """Differs whenever the vectors would: other weights, another preparation."""

    def describe(self, inputs: Sequence[Any]) -> "NDArray[np.float32]":
        """A row for each input. Several threads call this at once."""


_loaded: dict[str, Extractor] = {}
_missing: dict[str, tuple[float, str]] = {}
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def load(module: str, options: dict[str, Any]) -> Extractor:
    """The process's one instance. Raises Unavailable while what it needs is missing."""
    key = json.dumps([module, options], sort_keys=True)
    with _locks[key]:
        if key not in _loaded:
            until, cause = _missing.get(key, (0.0, ""))
            if time.monotonic() < until:
                raise Unavailable(cause)
            try:
                _loaded[key] = import_module(f"{__name__}.{module}").make(options)
            except Unavailable as error:
                _missing[key] = (time.monotonic() + RETRY_SECONDS, str(error))
                raise
        return _loaded[key]
