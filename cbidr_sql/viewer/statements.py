"""From what the page asks to SQL. The text that is shown is the text that runs."""

from typing import Annotated, Any, Literal

from psycopg import sql
from pydantic import BaseModel, ConfigDict, Field

from cbidr_sql.client.arguments import as_json

MAX_RESULTS = 200
_QUERY = ("like_id", "like_upload", "same_patient", "relevant", "irrelevant")
_SUBJECT = (*_QUERY, "descriptor", "distance")
_SELECTION = ("filter", "among")
_ARGUMENTS = {
    "search": (*_SUBJECT, "clinical", "weights", *_SELECTION, "group_by", "k"),
    "within": (*_SUBJECT, *_SELECTION, "radius"),
    "diverse": (*_SUBJECT, *_SELECTION, "group_by", "k"),
    "ideal": (*_SUBJECT, "clinical"),
    "diagnose": (*_SUBJECT, "clinical", *_SELECTION),
    "opinion": (*_QUERY, *_SELECTION),
    "concepts": (*_QUERY, *_SELECTION),
}


class Question(BaseModel):
    """The arguments of `cbidr.search`, and `mode`: all cases, those within `radius`, or a diverse few."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    collection: str
    like_id: int | None = None
    like_upload: int | None = None
    clinical: dict[str, Any] | None = None
    weights: list[float] | None = None
    mode: Literal["nearest", "range", "diverse"] = "nearest"
    radius: float | None = None
    k: Annotated[int, Field(ge=1, le=MAX_RESULTS)] = 10
    descriptor: str | None = None
    distance: str | None = None
    filter: dict[str, Any] | None = None
    among: list[int] | None = None
    group_by: Literal["patient", "series"] | None = None
    same_patient: bool = False
    relevant: list[int] | None = None
    irrelevant: list[int] | None = None


def statement(function: str, question: Question) -> str:
    """`within` or `diverse` may pick the cases for `search`, whose `among` changes no score."""
    arguments = _arguments(function, question)
    if function == "search" and question.mode != "nearest":
        picker = "within" if question.mode == "range" else "diverse"
        arguments.pop("filter", None)
        arguments["among"] = f"array(select id from {_call(picker, question, _arguments(picker, question), 2)})"
    return f"select * from {_call(function, question, arguments, 1)};"


def _arguments(function: str, question: Question) -> dict[str, str]:
    given = question.model_dump(exclude_defaults=True)
    return {name: _literal(given[name]) for name in _ARGUMENTS[function] if name in given}


def _call(function: str, question: Question, arguments: dict[str, str], depth: int) -> str:
    parts = [_literal(question.collection), *(f"{name} => {value}" for name, value in arguments.items())]
    return f"cbidr.{function}(" + f",\n{'    ' * depth}".join(parts) + ")"


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        value = as_json(value)
    elif isinstance(value, list):  # of numbers
        value = "{" + ",".join(map(str, value)) + "}"
    return sql.quote(value).strip()
