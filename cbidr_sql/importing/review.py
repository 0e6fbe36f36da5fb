"""Warnings about columns whose role would mislead a search or an evaluation."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from psycopg.sql import Identifier

from cbidr_sql.importing.target import Target

MIN_ROWS = 20  # fewer show nothing
MANY_CODES = 12
NEARLY_ALL = 0.9
GIVES_AWAY = 0.6  # of the errors made by guessing the commonest label
QUANTITIES = ("bigint", "double precision", "date", "timestamp without time zone")
_ID_NAME = re.compile(r"(^|_)(id|uid|mrn|accession)(_|$)")

# Each patient's label is guessed from the other patients with the same value: leaving the patient out keeps
# a column of rare values from looking like a perfect guide. Labels that tie share the credit.
_GUESSES = """
    with known as (
        select distinct {patient} as patient, {c} as value, {label}::text as label
        from {table} where {c} is not null and {label} is not null
    ), cells as (
        select value, label, count(*) as n from (select VALUE as value, label from known) coded group by 1, 2
    ), ranked as (
        select *, nth_value(n, 1) over w as top, coalesce(nth_value(n, 2) over w, 0) as second,
               sum(n) over w as alike
        from cells
        window w as (partition by value order by n desc
                     rows between unbounded preceding and unbounded following)
    )
    select sum(n)::float8,
           sum(n * case when n = top and n - 1 > second then 1 when n = top and n - 1 = second then 0.5 end)
               filter (where alike > 1)::float8,
           (sum(n) filter (where alike > 1))::float8,
           (select max(n) from (select count(*) as n from known group by label) totals)::float8
    from ranked
"""


def review(target: Target, roles: Mapping[str, Any]) -> Iterator[str]:
    label, patient = roles.get("label"), roles.get("patient")
    for column in roles.get("clinical") or []:
        known, distinct = _counts(target, column, patient)
        if not known:
            yield f"{column} is unknown in every row, so it adds nothing to a search."
        elif column == patient or _is_identifier(column, target.columns[column], known, distinct):
            yield f"{column} looks like an identifier, which says nothing of how alike two cases are."
        elif column == label:
            yield f"{column} is the label, which a new case does not have; leave it out of --clinical."
        elif label and (leak := _leak(target, column, label, patient)):
            yield leak
        elif distinct > MANY_CODES and _holds_digits(target, column):
            yield f"{column} is compared as text. If it is a quantity, pass --type {column}=number."
    if patient:
        query = "select count(*), count({c}), count(distinct {c}) from {table}"
        rows, known, distinct = target.run(query, c=Identifier(patient)).fetchall()[0]
        if distinct == 1 and known == rows > 1:
            yield (
                "All rows are one patient's, and a search by id leaves that patient out. "
                "If that is wrong, name the patient with --patient or --patient-pattern."
            )
        elif known < rows:
            yield f"{rows - known:,} of {rows:,} rows have no patient, so each counts as a separate one."


def _counts(target: Target, column: str, patient: str | None) -> tuple[int, int]:
    """A patient's images count once."""
    query = "select count(v), count(distinct v) from (select distinct {patient} as p, {c} as v from {table}) t"
    known, distinct = target.run(query, c=Identifier(column), patient=Identifier(patient or "id")).fetchall()[0]
    return known, distinct


def _holds_digits(target: Target, column: str) -> bool:
    """Leading zeros keep a column as text."""
    query = "select bool_and({c} ~ '^[0-9]+$') from {table}"
    return target.columns[column] == "text" and target.run(query, c=Identifier(column)).fetchall()[0][0]


def _is_identifier(column: str, type: str, known: int, distinct: int) -> bool:
    if _ID_NAME.search(column):
        return True
    # Measurements differ too, and so do the ages of a few patients.
    enough = {"text": MIN_ROWS, "bigint": 5 * MIN_ROWS}.get(type)
    return enough is not None and known >= enough and distinct > NEARLY_ALL * known


def _leak(target: Target, column: str, label: str, patient: str | None) -> str | None:
    decile = "floor(10 * percent_rank() over (order by value))"
    query = _GUESSES.replace("VALUE", decile if target.columns[column] in QUANTITIES else "value")
    names = {"c": Identifier(column), "label": Identifier(label), "patient": Identifier(patient or "id")}
    rows, right, guessed, commonest = target.run(query, **names).fetchall()[0]
    if not guessed or guessed < max(MIN_ROWS, rows / 2):
        return None
    accuracy, chance = (right or 0) / guessed, commonest / rows
    if accuracy - chance <= GIVES_AWAY * (1 - chance):
        return None
    return (
        f"{column} all but gives the label away: alone it tells {label} in {accuracy:.0%} of cases, against "
        f"{chance:.0%} for the commonest label. Keep it only if it is known before the diagnosis."
    )
