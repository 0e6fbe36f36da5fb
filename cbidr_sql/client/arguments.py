"""From Python values to the named arguments of a SQL call."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypedDict

from psycopg import sql


class Query(TypedDict, total=False):
    """What every operator takes. docs/sql.md gives the meanings."""

    like_id: int | None
    like_upload: int | None
    like_vector: Iterable[float] | None
    k: int | None
    exact: bool | None
    descriptor: str | None
    distance: str | None
    among: Iterable[int] | None
    filter: Mapping[str, Any] | None
    group_by: str | None
    same_patient: bool | None
    relevant: Iterable[int] | None
    irrelevant: Iterable[int] | None


def as_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, set | frozenset):
            return list(item)
        return item.tolist() if hasattr(item, "tolist") else str(item)  # NumPy; dates and decimals

    return json.dumps(value, default=plain, allow_nan=False)


def as_vector(value: Iterable[float]) -> str:
    return str(as_floats(value))


def as_floats(value: Iterable[float]) -> list[float]:
    return [float(number) for number in value]


def as_bigint(value: Any) -> int:
    return int(value.__index__())


def as_bigints(ids: Iterable[Any]) -> str:
    """As text, which for a long list is several times quicker than psycopg's own adapter."""
    return "{" + ",".join([str(as_bigint(id)) for id in ids]) + "}"


Conversion = tuple[str, Callable[[Any], Any]]
_JSON: Conversion = ("", as_json)
# Text goes untyped, so PostgreSQL reads it as the argument's own type, in whatever schema that is.
_CONVERSIONS: dict[str, Conversion] = {
    "like_vector": ("", as_vector),
    "like_id": ("::bigint", as_bigint),
    "k": ("::int", as_bigint),
    "frame": ("", str),
    "id": ("::bigint", as_bigint),
    **dict.fromkeys(["radius", "threshold", "blend"], ("::float8", float)),
    **dict.fromkeys(["among", "relevant", "irrelevant"], ("::bigint[]", as_bigints)),
    "weights": ("::float8[]", as_floats),
    "matrix": ("::float8[]", lambda rows: [as_floats(row) for row in rows]),
    "benefit": ("::boolean[]", list),
    "descriptors": ("::text[]", list),
    "timeout": ("::interval", lambda seconds: timedelta(seconds=seconds)),
    **dict.fromkeys(["filter", "coding", "settings", "options", "criteria", "vocabulary"], _JSON),
}


def _conversion(name: str, value: Any) -> Conversion:
    if isinstance(value, Mapping):
        return _JSON
    if name in _CONVERSIONS and not isinstance(value, bool):  # a mark's `relevant` is no list
        return _CONVERSIONS[name]
    return "", lambda unchanged: unchanged


def named(arguments: Mapping[str, Any]) -> tuple[sql.Composable, list[Any]]:
    """`name => value` for each argument that is not None, and the values."""
    parts, values = [], []
    for name, value in arguments.items():
        if value is not None:
            cast, convert = _conversion(name, value)
            parts.append(sql.SQL("{} => %s{}").format(sql.Identifier(name), sql.SQL(cast)))
            values.append(convert(value))
    return sql.SQL(", ").join(parts), values
