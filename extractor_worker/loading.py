"""Imports a module when it is first needed."""

import threading
from functools import cache
from importlib import import_module
from types import ModuleType

_ONE_AT_A_TIME = threading.RLock()


@cache
def load_module(name: str) -> ModuleType:
    """Two threads that enter scikit-learn's circular imports at different points can each see it half made."""
    with _ONE_AT_A_TIME:
        return import_module(name)
