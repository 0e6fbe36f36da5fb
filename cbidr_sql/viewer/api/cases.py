"""A collection's rows and values."""

from typing import Annotated

from fastapi import APIRouter, Query

from cbidr_sql.viewer.api.context import Collection
from cbidr_sql.viewer.table import Case, fetch

router = APIRouter()


@router.get("/cases")
def browse(
    table: Collection, text: str = "", after: int | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 24
) -> list[Case]:
    """A page of cases by key. `text` is a key, or part of a file name, label, patient or series."""
    return table.browse(text.strip(), after, limit)


@router.get("/case")
def case(table: Collection, id: int) -> Case:
    return table.case(id)


@router.get("/series")
def series(table: Collection, id: int) -> list[int]:
    """The cases of this one's series, by position."""
    return table.series(id)


@router.get("/values")
def values(table: Collection, column: str) -> list[str]:
    """A column's commonest values."""
    return table.values(column)


@router.get("/vocabulary")
def vocabulary(table: Collection) -> dict[str, str]:
    """The names of the collection's concepts."""
    query = "select concept, name from cbidr.vocabulary where collection = %s::regclass and name is not null"
    return {row["concept"]: row["name"] for row in fetch(table.client, query, table.name)}
