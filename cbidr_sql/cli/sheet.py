"""The picture of an answer: the query beside its cases."""

from collections.abc import Mapping
from pathlib import Path

from cbidr_sql.cli.asking import Question
from cbidr_sql.cli.query import note
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.images.picture import Picture
from cbidr_sql.images.sheets import TILE_SIDE, Tile, draw_sheet, thumbnail
from cbidr_sql.sources import Source, open_source, roots
from cbidr_sql.sources.rows import read_row

MAX_CASES = 200


def save_sheet(path: Path, client: Client, question: Question, captions: Mapping[int, str]) -> None:
    """`captions` has the cases' ids, in order."""
    statement = "select cbidr_engine.source_sql(cbidr_engine.collection_of(%s))"
    read = client.connection.execute(statement, [question.collection["collection"]]).fetchall()[0][0]

    def picture(source: Source | int | None) -> Picture | None:
        if isinstance(source, int):
            source = read_row(client.connection, read, source)
        try:
            return source and thumbnail(open_source(source, roots.allowed()), TILE_SIDE)
        except CbidrError as error:
            note(f"a picture is left out of the sheet: {error}")
            return None

    if len(captions) > MAX_CASES:
        note(f"the sheet shows the first {MAX_CASES} cases.")
    shown = [(question.subject, question.caption), *list(captions.items())[:MAX_CASES]]
    try:
        draw_sheet([Tile(picture(subject), caption) for subject, caption in shown]).save(path)
    except ValueError as error:
        raise CbidrError(f"cannot write {path}: {error}; end its name in .png") from error
