"""A query as typed on the command line: an image file, a region, clinical values."""

import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from psycopg import sql
from psycopg.errors import DataException

from cbidr_sql.cli import printable
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.formats.signatures import is_surely_one_frame
from cbidr_sql.importing.tables.categories import MAX_CATEGORIES, SEPARATORS, UNKNOWN, split
from cbidr_sql.importing.tables.text import clean, fold, name_key
from cbidr_sql.sources import Source

MAX_UNOPENED_BYTES = 64_000_000
FIRST_ROWS = 2_000


def note(text: str) -> None:
    click.echo(f"Note: {printable(text)}", err=True)


def json_option(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text, parse_constant=str)
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not JSON: {error}") from error


def upload_file(
    client: Client, table: str, file: Path, frame: int | None, region: str | None, clinical: Mapping[str, Any]
) -> tuple[Source, int]:
    """The file's source, and its upload's id. A plain image is left for the worker to open."""
    data = file.read_bytes() if file.is_file() and file.stat().st_size <= MAX_UNOPENED_BYTES else b""
    is_plain = is_surely_one_frame(data)
    source = Source(data, frame, _read_region(region)) if is_plain else read_source(file, frame, region)
    assert isinstance(source.image, bytes)
    try:
        return source, client.upload(table, source.image, clinical=clinical, frame=source.frame, region=source.region)
    except DataException:
        if is_plain:
            read_source(file, frame, region)  # its errors name the file
        raise


def read_source(file: Path, frame: int | None, region: str | None) -> Source:
    """Of a volume only the one frame is read, so its size does not matter."""
    from itertools import islice

    from cbidr_sql.images.frames import choose_frame, split_frames
    from cbidr_sql.images.headers import read_header

    try:
        with file.open("rb") as stream:
            frames = read_header(stream).frames
            stream.seek(0)
            if frames == 1:
                return Source(stream.read(), frame, _read_region(region))
            chosen = choose_frame(frame, frames)
            if frame is None:
                note(f"{file.name} has {frames} frames; searching by frame {chosen}. --frame picks another.")
            return Source(next(islice(split_frames(stream), chosen - 1, None)), None, _read_region(region))
    except ImageError as error:
        raise CbidrError(f"{file}: {error}") from error


def _read_region(region: str | None) -> str | None:
    if region is None:
        return None
    from cbidr_sql.images.limits import check_bytes
    from cbidr_sql.images.regions import mask_text, parse_shape

    if any(character.isalpha() for character in region) or "/" in region:
        check_bytes(Path(region).stat().st_size)
        return mask_text(Path(region).read_bytes())
    return parse_shape(region)[1]


def clinical_values(client: Client, collection: Mapping[str, Any], pairs: Sequence[str]) -> dict[str, Any]:
    """Names and categories are matched as import matches them, whatever their case and spacing."""
    names = {name_key(name): name for name in collection["clinical"]}
    values: dict[str, Any] = {}
    for pair in pairs:
        typed, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"write KEY=VALUE, not {pair!r}", param_hint="--clinical")
        name = typed if typed in collection["clinical"] else names.get(name_key(typed), typed)
        kind = collection["coding"].get(name, {}).get("kind")
        if name in values and kind != "set":
            raise click.BadParameter(f"{name} is given twice", param_hint="--clinical")
        if kind in ("category", "ordered", "set"):
            value = _categories(client, collection["collection"], name, clean(text), is_set=kind == "set")
            values[name] = [*values[name], *value] if values.get(name) and value else value
        else:
            values[name] = None if fold(clean(text)) in UNKNOWN else text.strip()
    return values


def _stored(client: Client, table: str, column: str, is_set: bool, rows: int | None) -> list[str]:
    """The categories that these first rows have, or all rows."""
    value = sql.SQL("unnest(value::text[])" if is_set else "value::text")
    query = sql.SQL("select distinct {} from (select {} from {} limit {}) as listed(value) limit {}").format(
        value, sql.Identifier(column), sql.SQL(table), rows, MAX_CATEGORIES
    )
    return sorted(value for (value,) in client.connection.execute(query) if value is not None)


def _categories(client: Client, table: str, column: str, text: str, *, is_set: bool) -> Any:
    stored = _stored(client, table, column, is_set, FIRST_ROWS)
    if text not in stored and (is_set or stored != ["false", "true"]):
        stored = _stored(client, table, column, is_set, None)
    spellings = {fold(value): value for value in stored}
    if fold(text) in UNKNOWN and fold(text) not in spellings:
        return None
    if spellings.keys() <= {"true", "false"} and not is_set:
        return text  # PostgreSQL reads yes and no itself

    def spelled(part: str) -> str:
        if part not in stored and fold(part) not in spellings:
            close = get_close_matches(part, stored, n=1)
            note(f'no row has {column} "{part}"' + (f'; did you mean "{close[0]}"?' if close else "."))
        return part if part in stored else spellings.get(fold(part), part)

    if not is_set:
        return spelled(text)
    # A character that stored members hold is no separator.
    separators = "".join(mark for mark in SEPARATORS if not any(mark in value for value in stored))
    return [spelled(part) for part in split(text, separators)]
