"""A query as typed on the command line: an image file, a region, clinical values."""

import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from psycopg import sql

from cbidr_sql.cli import printable
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.images.errors import ImageError
from cbidr_sql.importing.tables.categories import MAX_CATEGORIES, SEPARATORS, UNKNOWN, split
from cbidr_sql.importing.tables.text import clean, fold, name_key
from cbidr_sql.sources import Source


def note(text: str) -> None:
    click.echo(f"Note: {printable(text)}", err=True)


def json_option(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text, parse_constant=str)
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not JSON: {error}") from error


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
    from cbidr_sql.images.limits import check_bytes
    from cbidr_sql.images.regions import mask_text, parse_shape

    if region is None:
        return None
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


def _categories(client: Client, table: str, column: str, text: str, *, is_set: bool) -> Any:
    form = (
        "select distinct unnest({}::text[]) from {} limit {}" if is_set else "select distinct {}::text from {} limit {}"
    )
    query = sql.SQL(form).format(sql.Identifier(column), sql.SQL(table), MAX_CATEGORIES)
    stored = sorted(value for (value,) in client.connection.execute(query) if value is not None)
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
