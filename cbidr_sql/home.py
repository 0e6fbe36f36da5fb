"""Where cbidr keeps its own files."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The embedded server, logs and the worker's settings."""
    # Root gets a system folder, which the account that runs PostgreSQL for it can reach.
    default = platformdirs.user_data_dir("cbidr", use_site_for_root=True)
    return Path(os.environ.get("CBIDR_HOME") or default).expanduser().resolve()


def cache() -> Path:
    """What can be made again: compiled networks."""
    return platformdirs.user_cache_path("cbidr")
