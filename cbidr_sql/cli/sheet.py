"""The picture of a search: the query beside its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from psycopg import RawCursor

from cbidr_sql.cli.query import note
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.images.picture import Picture
from cbidr_sql.images.sheets import TILE_SIDE, Tile, draw_sheet, thumbnail
from cbidr_sql.sources import Source, open_source, roots

MAX_RESULTS = 200


def save_sheet(
    path: Path,
    client: Client,
    collection: Mapping[str, Any],
    query: Source | int | None,
    caption: str,
    rows: Sequence[Mapping[str, Any]],
) -> None:
    """`query` is a file's source or a row's id."""
    statement = "select cbidr_engine.source_sql(cbidr_engine.collection_of(%s))"
    read = client.connection.execute(statement, [collection["collection"]]).fetchall()[0][0]

    def picture(source: Source | int | None) -> Picture | None:
        if isinstance(source, int):
            row = RawCursor(client.connection).execute(read, [source], binary=True).fetchone()
            source = None if row is None or row[0] is None else Source(*row)
        try:
            return source and thumbnail(open_source(source, roots.allowed()), TILE_SIDE)
        except CbidrError as error:
            note(f"a picture is left out of the sheet: {error}")
            return None

    if len(rows) > MAX_RESULTS:
        note(f"the sheet shows the first {MAX_RESULTS} results.")
    tiles = [
        Tile(picture(query), caption),
        *(Tile(picture(row["id"]), _caption(row)) for row in rows[:MAX_RESULTS]),
    ]
    try:
        draw_sheet(tiles).save(path)
    except ValueError as error:
        raise CbidrError(f"cannot write {path}: {error}; end its name in .png") from error


def _caption(row: Mapping[str, Any]) -> str:
    image = "" if row["image_distance"] is None else f"image {row['image_distance']:.3f}, "
    return "\n".join(
        [
            f"{row['rank']}. {'' if row['label'] is None else row['label']}",
            str(row["file"] or f"id {row['id']}"),
            f"score {row['score']:.3f}",
            f"{image}clinical {row['clinical_distance']:.2f}",
        ]
    )
