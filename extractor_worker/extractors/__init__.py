"""Extractors: arrays in, arrays out. A module here has `make(options, model) -> Extractor`.

A pretrained one has a row in sql/1_registry, and no model. A trained one gets its model as safetensors.

One whose row has a `sample` is fitted on the collection, without labels. Its module also has
    step(options) -> the extractor's step, before there is a model
    fit(inputs, options) -> the model as safetensors, from that step's outputs for 1 to `sample` images
The sample's inputs are held in memory together. `make` then gets the model, and its "digest" among the options.
"""

import hashlib
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from cbidr_sql.errors import Unavailable
from extractor_worker.loading import load_module

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from cbidr_sql.images.picture import Picture

MAX_LOADED = 24  # each training makes a new one
RETRY_SECONDS = 10  # so that a queue of jobs does not try one download each


class Extractor(Protocol):
    @property
    def step(self) -> Callable[["Picture"], Any] | None:
        """Makes the input from the picture, in the decoding process. Extractors with equal steps share it.

        It returns None where there is nothing to describe, and raises ImageError to fail the row with a cause.
        Neither touches the descriptors of other steps.

        Without a step, the input is the list of the vectors of the descriptor's own inputs.
        """

    @property
    def fingerprint(self) -> str:
        """Differs whenever the vectors would: other weights, another preparation."""

    def describe(self, inputs: Sequence[Any]) -> Iterable["NDArray[np.float32] | None"]:
        """A vector for each input, or None where there is nothing to describe. Several threads call this at once."""


_loaded: dict[str, Extractor] = {}
_missing: dict[str, tuple[float, str]] = {}
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def module(name: str) -> ModuleType:
    return load_module(f"{__name__}.{name}")


def digest(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()[:24]


def make(name: str, options: dict[str, Any], model: bytes | None) -> Extractor:
    extractor: Extractor = module(name).make(options, model)
    return extractor


def fit(name: str, options: dict[str, Any], inputs: Sequence[Any]) -> tuple[bytes, Extractor]:
    """A model for these outputs of the module's step, and the extractor that has it."""
    model = module(name).fit(inputs, options)
    return model, make(name, options | {"digest": digest(model)}, model)


def load(name: str, options: dict[str, Any], model: Callable[[], bytes] | None = None) -> Extractor:
    """The process's one instance. Raises Unavailable while what it needs is missing.

    A trained or fitted extractor's options hold its model's digest.
    """
    key = json.dumps([name, options], sort_keys=True)
    with _locks[key]:
        if key not in _loaded:
            until, cause = _missing.get(key, (0.0, ""))
            if (started := time.monotonic()) < until:
                raise Unavailable(cause)
            try:
                _loaded[key] = make(name, options, model() if model else None)
            except Unavailable as error:
                now = time.monotonic()  # one that hangs is tried seldom, since other descriptors wait meanwhile
                _missing[key] = (now + RETRY_SECONDS * max(1, (now - started) / 2), str(error))
                raise
        extractor = _loaded[key] = _loaded.pop(key)  # the most recently used come last
        for stale in list(_loaded)[:-MAX_LOADED]:
            _loaded.pop(stale, None)
        return extractor
