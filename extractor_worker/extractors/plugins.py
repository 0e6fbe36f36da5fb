"""Extractors from users' packages. Their code runs only in child processes, which it may crash.

An entry point names a module or object with `dimensions` and `describe(picture)`, and perhaps `signed` and `version`.
Run as a program, this prints the facts of the plug-in NAME as JSON.
"""

import importlib
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from cbidr_sql.errors import CbidrError, Unavailable, one_line
from cbidr_sql.images.errors import ImageError

if TYPE_CHECKING:
    from cbidr_sql.images.picture import Picture

GROUP = "cbidr.extractors"
LOAD_SECONDS = 60
MAX_DIMENSIONS = 16_000  # pgvector's


@dataclass(frozen=True)
class Facts:
    dimensions: int
    signed: bool
    version: str


@dataclass(frozen=True)
class Call:
    """The step, which does all the work."""

    name: str
    facts: Facts

    def __call__(self, picture: "Picture") -> Any:
        import numpy as np  # an idle worker can do without

        plugin, facts = _load(self.name)
        if facts != self.facts:
            raise Unavailable(f'plug-in "{self.name}" has changed since it was loaded; restart the worker')
        # Other descriptors come after it, so it gets arrays of its own.
        mask = None if picture.mask is None else picture.mask.copy()
        own = replace(picture, display=picture.display.copy(), measure=lambda: picture.values.copy(), mask=mask)
        try:
            given = plugin.describe(own)
            if given is None:
                return None
            vector = np.asarray(given, np.float32)
        except CbidrError:
            raise
        except (ImportError, OSError) as error:
            raise Unavailable(f'plug-in "{self.name}" cannot work: {_cause(error)}') from None
        except Exception as error:
            raise ImageError(f'plug-in "{self.name}" raised {_cause(error)}') from None
        if vector.shape != (facts.dimensions,):
            raise ImageError(f'plug-in "{self.name}" gave an array of shape {vector.shape}, not ({facts.dimensions},)')
        if not facts.signed and (vector < 0).any():
            raise ImageError(f'plug-in "{self.name}" gave a negative number, and says signed = False')
        return vector


@dataclass(frozen=True)
class Plugin:
    step: Call
    fingerprint: str

    def describe(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs


def make(options: dict[str, Any], model: None) -> Plugin:
    facts = inspect(options["name"])
    return Plugin(Call(options["name"], facts), f"plugin-{facts.dimensions}-{facts.version}")


def inspect(name: str) -> Facts:
    """Raises Unavailable if the plug-in is missing or broken."""
    command = [sys.executable, "-P", "-m", __name__, name]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=LOAD_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f'plug-in "{name}" took longer than {LOAD_SECONDS} seconds to load') from None
    _, marked, rest = result.stdout.rpartition(f"\n{GROUP} ")  # it may print too
    if not marked:
        raise Unavailable(f'plug-in "{name}" ended its process while loading (exit status {result.returncode})')
    answer = json.loads(rest.partition("\n")[0])
    if isinstance(answer, str):
        raise Unavailable(answer)
    return Facts(**answer)


@cache
def _load(name: str) -> tuple[Any, Facts]:
    importlib.invalidate_caches()  # it may have been installed since this process began
    found = {point.value: point for point in entry_points(group=GROUP, name=name)}
    if not found:
        raise Unavailable(f'plug-in "{name}" is not installed where the worker runs')
    if len(found) > 1:
        raise Unavailable(f'plug-in "{name}" is offered more than once, as {" and ".join(sorted(found))}')
    try:
        plugin = found.popitem()[1].load()
        facts = Facts(plugin.dimensions, bool(getattr(plugin, "signed", True)), str(getattr(plugin, "version", "")))
        if type(facts.dimensions) is not int or not 1 <= facts.dimensions <= MAX_DIMENSIONS:
            raise ValueError(f"dimensions must be an int from 1 to {MAX_DIMENSIONS}, not {facts.dimensions!r}")
        if not callable(plugin.describe):
            raise TypeError("describe must be a function")
    except Exception as error:
        raise Unavailable(f'plug-in "{name}" could not be loaded: {_cause(error)}') from None
    return plugin, facts


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {one_line(error)[:200]}"


if __name__ == "__main__":
    try:
        print(f"\n{GROUP}", json.dumps(asdict(_load(sys.argv[1])[1])))
    except Unavailable as error:
        print(f"\n{GROUP}", json.dumps(str(error)))
