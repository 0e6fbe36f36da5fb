"""Asking about a query. Every number is from the statement that comes with it."""

from io import StringIO
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import BaseModel

from cbidr_sql.cli.common import write_csv
from cbidr_sql.client import Match
from cbidr_sql.viewer.api.context import Database, RankingDatabase
from cbidr_sql.viewer.statements import Question, statement
from cbidr_sql.viewer.table import Table, fetch

router = APIRouter()
Agreement = Literal["match", "differs", "unknown"]
_EXPORTED = ("rank", "id", "score", "image_distance", "clinical_distance")


class Result(BaseModel):
    """`values` are the case's columns. `agreement` has each attribute that the query knows."""

    match: Match
    values: dict[str, Any]
    agreement: dict[str, Agreement]


class Results(BaseModel):
    sql: str
    results: list[Result]


class Answer(BaseModel):
    sql: str
    rows: list[dict[str, Any]]


class Plot(BaseModel):
    candidates: Answer
    labels: dict[int, Any]


@router.post("/search")
def search(client: RankingDatabase, question: Question) -> Results:
    answer = _ask(client, "search", question)
    cases = Table(client, question.collection).cases(row["id"] for row in answer.rows)
    matches = [(Match(**row), cases[row["id"]].values) for row in answer.rows if row["id"] in cases]
    results = [Result(match=match, values=values, agreement=_agreement(match, values)) for match, values in matches]
    return Results(sql=answer.sql, results=results)


@router.post("/search.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def export(client: Database, question: Question) -> Response:
    """The results with their cases' columns. No cell can act as a formula."""
    results = search(client, question).results
    table = Table(client, question.collection)
    columns = [name for name in table.columns if name != table.roles["key"]]
    heading = [*_EXPORTED, *(f"case_{name}" if name in _EXPORTED else name for name in columns)]
    lines = [[*(getattr(r.match, name) for name in _EXPORTED), *map(r.values.get, columns)] for r in results]
    file = StringIO()
    write_csv(file, [heading, *lines])
    # Without the byte order mark, Excel does not read it as UTF-8.
    return Response(file.getvalue().encode("utf-8-sig"), media_type="text/csv")


@router.post("/plot")
def plot(client: Database, question: Question) -> Plot:
    """The k best cases by `cbidr.search`, whatever the mode."""
    candidates = _ask(client, "search", question.model_copy(update={"mode": "nearest"}))
    table = Table(client, question.collection)
    cases = table.cases(row["id"] for row in candidates.rows)
    labels = {id: case.values.get(table.roles["label"]) for id, case in cases.items()}
    return Plot(candidates=candidates, labels=labels)


@router.post("/ask/{function}")
def ask(client: Database, function: Literal["diagnose", "opinion", "concepts", "ideal"], question: Question) -> Answer:
    """The rows of the SQL function of this name."""
    return _ask(client, function, question)


def _ask(client: Database, function: str, question: Question) -> Answer:
    text = statement(function, question)
    return Answer(sql=text, rows=fetch(client, text))


def _agreement(match: Match, values: dict[str, Any]) -> dict[str, Agreement]:
    """A term of one half may be an unknown value or a real difference, so the stored value decides."""
    return {
        name: "match" if term == 0 else "unknown" if term == 0.5 and values.get(name) in (None, "NaN") else "differs"
        for name, term in match.terms.items()
    }
