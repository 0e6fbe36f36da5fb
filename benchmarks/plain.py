"""The query that a capable user would write in place of each operator. Each gives (key, value) rows, the best first.

Their parameters are those of `Table.query`.
"""

import re
from typing import Any

from benchmarks.tables import LABELS, PAIRED_ROWS, Table

EUCLIDEAN = "v <-> %(v)b"


def reading(statement: str, value: str) -> str:
    """The statement with SQL in place of its parameters. {} in `value` stands for a parameter's name."""
    return re.sub(r"%\((\w+)\)b", lambda parameter: value.format(parameter[1]), statement)


def clinical(table: Table) -> str:
    def term(name: str) -> str:
        if table.coding[name] == "category":
            return f"({name} <> %({name})b)::int"
        edges = table.coding[name]["edges"]
        bins = [f"width_bucket({value}, array{edges}::float8[])" for value in (name, f"%({name})b")]
        return f"abs({bins[0]} - {bins[1]}) / {len(edges)}::float8"

    return " + ".join(f"coalesce({term(name)}, 0.5::float8)" for name in table.coding)


def scored(table: Table, criteria: list[str], weights: list[float], carried: str = "id", where: str = "true") -> str:
    """The start of a statement, up to `scored`: the `carried` columns, with TOPSIS closeness as `score`."""
    places = range(len(criteria))
    measured = ", ".join(f"{criteria[n]} as x{n}" for n in places)
    spreads = ", ".join(
        f"{weights[n]} / sqrt(sum(x{n} * x{n})) as factor{n}, min(x{n}) as low{n}, max(x{n}) as high{n}" for n in places
    )
    to_best = " + ".join(f"((x{n} - low{n}) * factor{n}) ^ 2" for n in places)
    to_worst = " + ".join(f"((high{n} - x{n}) * factor{n}) ^ 2" for n in places)
    return f"""
        with measured as materialized (select {carried}, {measured} from {table.name} where {where}),
        spread as materialized (select {spreads} from measured),
        scored as not materialized (
            select *, to_worst / (to_best + to_worst) as score
            from (select measured.*, sqrt({to_best}) as to_best, sqrt({to_worst}) as to_worst
                  from measured, spread where {"selected" if "selected" in carried else "true"} offset 0) as gaps)"""


def best(start: str, k: int = 10, rows: str = "scored") -> str:
    return f"{start} select id, score from {rows} order by score desc, id limit {k}"


def search(
    table: Table, image: str = EUCLIDEAN, weight: float = 0.5, k: int = 10, selected: str = "", where: str = "true"
) -> str:
    """`where` limits the alternatives, and `selected` only the rows that come back."""
    carried = f"id, {selected} as selected" if selected else "id"
    return best(scored(table, [image, clinical(table)], [weight, 1 - weight], carried, where), k)


def like_row(table: Table, statement: str) -> str:
    return reading(statement, f"(select {{}} from {table.name} where id = %(id)s)")


def by_patient(table: Table) -> str:
    start = scored(table, [EUCLIDEAN, clinical(table)], [0.5, 0.5], "id, patient")
    return best(start, rows="(select distinct on (patient) id, score from scored order by patient, score desc, id) s")


def search_with_feedback(table: Table) -> str:
    means = [
        f"(select avg(v) from {table.name} where id = any(%({ids})s))::real[]" for ids in ("relevant", "irrelevant")
    ]
    moved = f"""(select array_agg(greatest(q + 0.75 * good - 0.15 * bad, 0) / 1.6)::vector
                 from unnest(%(v)b::real[], {means[0]}, {means[1]}) as component(q, good, bad))"""
    return search(table, image=f"v <-> {moved}", selected="id <> all(%(irrelevant)s)")


def nearest(table: Table, distance: str = EUCLIDEAN, where: str = "true", k: int = 10) -> str:
    return f"select id, {distance} as distance from {table.name} where {where} order by 2, 1 limit {k}"


def within(table: Table) -> str:
    return f"select id, {EUCLIDEAN} from {table.name} where {EUCLIDEAN} <= %(radius)s order by 2, 1"


def diverse(table: Table) -> str:
    return f"""
        with recursive sorted as materialized (select id, {EUCLIDEAN} as x from {table.name} order by 2, 1),
        taken(id, x, vectors, reaches) as (
            select -1::int8, -1::float8, array[]::vector[], array[]::float8[]
            union all
            select next.id, next.x, vectors || next.v, reaches || next.x
            from taken, lateral (
                select * from sorted, lateral (select v from {table.name} s where s.id = sorted.id offset 0) as own
                where (sorted.x, sorted.id) > (taken.x, taken.id)
                  and not exists (select from unnest(vectors, reaches) as centre(w, reach) where v <-> w <= reach)
                limit 1) as next
            where cardinality(reaches) < 10)
        select id, x from taken where id >= 0"""


def pairs(table: Table, distance: str, radius: float) -> str:
    return f"""
        select (a.id, b.id)::text, {distance} from {table.name} a join {table.name} b on a.id < b.id
        where a.id < {PAIRED_ROWS} and b.id < {PAIRED_ROWS} and {distance} <= {radius} order by 2"""


def fuse(table: Table, criteria: list[str], method: str, where: str = "true") -> str:
    if method == "topsis":
        return best(scored(table, criteria, [1] * len(criteria), where=where))
    places = range(len(criteria))
    measured = ", ".join(f"{criteria[n]} as x{n}" for n in places)
    spreads = ", ".join(f"min(x{n}) as low{n}, max(x{n}) as high{n}" for n in places)
    part = "(x{0} - low{0}) / (high{0} - low{0})" if method == "sum" else "percent_rank() over (order by x{0})"
    return best(f"""
        with measured as materialized (select id, {measured} from {table.name} where {where}),
        spread as materialized (select {spreads} from measured),
        scored as (select id, 1 - ({" + ".join(map(part.format, places))}) / {len(criteria)} as score
                   from measured{", spread" if method == "sum" else ""})""")


def diagnose(table: Table, fit: dict[str, Any]) -> str:
    """`fit` is the calibration."""
    biases = " ".join(f"when '{label}' then {fit['biases'].get(label, 0)}" for label in LABELS)
    return f"""
        {scored(table, [EUCLIDEAN, clinical(table)], [0.5, 0.5], "id, label")},
        votes as (
            select label, count(*) * exp(case label {biases} end)
                   * avg(exp(-least({fit["image_rate"]} * x0 * x0, 600))) ^ {fit["image"]}
                   * avg(exp(-least({fit["clinical_rate"]} * x1, 600))) ^ {fit["clinical"]} as odds
            from measured group by label)
        select (label, array(select id from scored where label = votes.label order by score desc, id limit 10))::text,
               (1 - {fit["doubt"]}) * odds / sum(odds) over () + {fit["doubt"]} / count(*) over ()
        from votes order by 2 desc"""


def concepts(table: Table, threshold: float) -> str:
    return f"""
        with voters as (select concepts, ({EUCLIDEAN}) ^ -4 as weight from {table.name} order by {EUCLIDEAN} limit 30)
        select * from (select concept, sum(weight) / (select sum(weight) from voters) as score
                       from voters, unnest(concepts) concept group by concept) as scores
        where score >= {threshold} order by score desc"""
