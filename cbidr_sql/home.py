"""Where cbidr keeps its own files."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The embedded server, logs and the worker's settings."""
    return Path(os.environ.get("CBIDR_HOME") or platformdirs.user_data_dir("cbidr")).expanduser().resolve()


def cache() -> Path:
    """What can be made again: compiled networks."""
    return platformdirs.user_cache_path("cbidr")
