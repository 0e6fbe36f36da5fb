"""What an import ends with, as plain data."""

from collections.abc import Mapping
from typing import Any

from psycopg.sql import SQL, Identifier

from cbidr_sql.importing.attaching import ROLES
from cbidr_sql.importing.loading import Loaded
from cbidr_sql.importing.report import Finding
from cbidr_sql.importing.review import review
from cbidr_sql.importing.target import Target


def summarise(loaded: Loaded, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` is the collection's row of `cbidr.collections`."""
    target, report = loaded.target, loaded.report
    counts = SQL(", ").join(SQL("count({})").format(Identifier(column)) for column in target.columns)
    rows, *known = target.run("select count(*), {counts} from {table}", counts=counts).fetchall()[0]
    roles = {settings[role]: role for role in ROLES if settings.get(role)}
    roles.setdefault(loaded.file_column, "names the file")
    clinical = settings.get("clinical") or []
    columns = [
        {
            "column": column,
            "heading": loaded.headings.get(column),
            "type": type.removesuffix(" without time zone"),
            "known": count,
            "role": roles.get(column, "clinical" if column in clinical else None),
            "coding": _coding(target, column, settings["coding"][column]) if column in clinical else None,
        }
        for (column, type), count in zip(target.columns.items(), known, strict=True)
    ]
    return {
        "collection": target.name,
        "rows": rows,
        **{outcome: report.rows[outcome] for outcome in ("added", "updated", "unchanged", "removed")},
        "columns": columns,
        "findings": {
            finding.name.lower(): {"count": report.counts[finding], "items": report.listed[finding]}
            for finding in Finding
            if report.counts[finding]
        },
        "warnings": [*report.warnings, *review(target, settings)],
    }


def _coding(target: Target, column: str, coding: Mapping[str, Any]) -> str:
    kind = coding["kind"]
    if edges := coding.get("edges"):
        shown = (f"{edge:g}" if isinstance(edge, float) else str(edge) for edge in edges)
        return f"{kind}, {len(edges) + 1} bins cut at {', '.join(shown)}"
    if order := coding.get("order"):
        return f"{kind}: {' < '.join(map(str, order))}"
    value = "unnest({c})" if kind == "set" else "{c}"
    query = f"select count(distinct value) from (select {value} as value from {{table}}) t"
    return f"{kind}, {target.run(query, c=Identifier(column)).fetchall()[0][0]:,} values"
