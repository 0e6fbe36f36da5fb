"""An imported table as the engine sees it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError

ROLES = ("key", "image", "frame", "region", "label", "patient", "series", "concepts")  # those of one column


def settings(client: Client, name: str) -> dict[str, Any]:
    """The collection's row of `cbidr.collections`, or nothing if the table is not attached."""
    query = "select to_jsonb(c) from cbidr.collections c where collection = to_regclass(%s)"
    row = client.connection.execute(query, [name]).fetchone()
    return row[0] if row else {}


def require_preset(client: Client, preset: str) -> None:
    known = [name for (name,) in client.connection.execute("select name from cbidr.presets order by 1")]
    if preset not in known:
        raise CbidrError(f"there is no preset {preset!r}; the presets are {', '.join(known)}")


@contextmanager
def releasing(client: Client, name: str, columns: Collection[str]) -> Iterator[None]:
    """A column's type can change only while the collection does not use it."""
    current = settings(client, name)
    held: dict[str, Any] = {role: current[role] for role in ROLES if current.get(role) in columns}
    freed: dict[str, Any] = dict.fromkeys(held, "")
    clinical = current.get("clinical", [])
    if any(column in columns for column in clinical):
        held["clinical"] = clinical
        freed["clinical"] = [column for column in clinical if column not in columns]
    if held:
        client.attach(name, **freed)
    yield
    if held:
        client.attach(name, **held)
