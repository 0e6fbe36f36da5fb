"""Attaches an imported table. A role that a later import does not mention keeps its column."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from cbidr_sql.client import Client

ROLES = ("key", "image", "frame", "region", "embedding", "clinical", "label", "patient", "series")


def settings(client: Client, name: str) -> dict[str, Any]:
    """The collection's row of `cbidr.collections`, or nothing if the table is not attached."""
    query = "select to_jsonb(c) from cbidr.collections c where collection = to_regclass(%s)"
    row = client.connection.execute(query, [name]).fetchone()
    return row[0] if row else {}


def _roles(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {role: settings[role] for role in ROLES if settings.get(role)}


def attach(client: Client, name: str, roles: Mapping[str, Any], descriptors: Sequence[str] = ()) -> None:
    current = settings(client, name)
    wanted = _roles(current) | dict(roles)
    added = [descriptor for descriptor in descriptors if descriptor not in current.get("descriptors", [])]
    if wanted != _roles(current) or added:
        client.attach(name, **wanted, descriptors=[*current.get("descriptors", []), *added] or None)


@contextmanager
def releasing(client: Client, name: str, columns: Collection[str]) -> Iterator[None]:
    """A column's type can change only while the collection does not use it."""
    roles = _roles(settings(client, name))
    others = _roles(
        {role: column for role, column in roles.items() if role != "clinical" and column not in columns}
        | {"clinical": [column for column in roles.get("clinical", []) if column not in columns]}
    )
    if others != roles:
        client.attach(name, **others)
    yield
    if others != roles:
        client.attach(name, **roles)
