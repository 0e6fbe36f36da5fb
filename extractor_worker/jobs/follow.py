"""The same as `sync`, by the clock. Nothing waits for it."""

from extractor_worker.jobs.sync import run

__all__ = ["run"]
