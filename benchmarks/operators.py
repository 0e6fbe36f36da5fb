"""Times every SQL operator, and search in its awkward cases, beside a plain query. The answers must agree."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks import cases, contests, crops, plain, tables
from benchmarks.contests import Arena, Result
from benchmarks.setting import MILLION, folder_options, opened, own_server
from benchmarks.tables import PAIRED_ROWS, Table

SLOWER_MS, SLOWER_RATIO = 3, 1.1
BY_VECTOR = "like_vector => %(v)b"
BY_BOTH = f"{BY_VECTOR}, clinical => %(clinical)s"
SHARES = {"0.1": 0.001, "50": 0.5}
FILTERS = {"0.1": {"age_group": 0, "smoker": 2, "alcohol": 2, "site": 0}, "50": {"sex": 0}}
DISTANCES = {"cosine": "v <=> %(v)b", "cityblock": "v <+> %(v)b"}
FUSED = [{"descriptor": "v"}, {"descriptor": "v", "distance": "cityblock"}]


@dataclass(frozen=True)
class Case:
    name: str
    about: str
    run: Callable[[Arena], Result]


def call(table: Table, operator: str, arguments: str, columns: str = "") -> str:
    columns = columns or ("id, score" if operator in ("search", "fuse") else "id, distance")
    return f"select {columns} from cbidr.{operator}('{table.name}', {arguments})"


def case(
    name: str, about: str, ours: str, theirs: str, contest: Callable[..., Result] = contests.warm, **extra: Any
) -> Case:
    return Case(name, about, partial(contest, ours=ours, theirs=theirs, **extra))


def searching(table: Table, name: str, about: str, arguments: str = "", theirs: str = "", **extra: Any) -> Case:
    return case(name, about, call(table, "search", BY_BOTH + arguments), theirs or plain.search(table), **extra)


def selections(table: Table) -> Iterator[tuple[str, str, str, str, dict[str, Any]]]:
    """Each one's name and description, cbidr's argument, the plain condition, and their parameters."""
    for percent, filter in FILTERS.items():
        condition = " and ".join(f"{name} = {value}" for name, value in filter.items())
        yield f"filter-{percent}", f"`filter` keeps {percent}%", f", filter => '{json.dumps(filter)}'", condition, {}
    for percent, share in SHARES.items():
        among, ids = "%(among)s::int8[]", {"among": table.sample(share)}
        yield f"among-{percent}", f"`among` keeps {percent}%", f", among => {among}", f"id = any({among})", ids


def searches(table: Table) -> Iterator[Case]:
    search, theirs = partial(searching, table), partial(plain.search, table)
    yield search("search", "1,280-d, six attributes")
    ours = call(table, "search", BY_VECTOR, "id, image_distance")
    yield case("search-no-clinical", "No clinical data; the plain query gives no score", ours, plain.nearest(table))
    ours = call(table, "search", "clinical => %(clinical)s", "id, clinical_distance")
    about = "Clinical data only; the plain query gives no score"
    yield case("search-clinical-only", about, ours, plain.nearest(table, plain.clinical(table)))
    yield search("search-weight", "Image weight 0.9", ", weights => '{0.9,0.1}'", theirs(weight=0.9))
    yield search("search-k", "k = 1,000", ", k => 1000", theirs(k=1000))
    for name, about, argument, condition, extra in selections(table):
        yield search(f"search-{name}", about, argument, theirs(selected=condition), **extra)
    for name, distance in DISTANCES.items():
        yield search(f"search-{name}", f"By {name}", f", distance => '{name}'", theirs(image=distance))
    marks = ", relevant => %(relevant)s, irrelevant => %(irrelevant)s"
    yield search("search-feedback", "Five relevant rows and five irrelevant", marks, plain.search_with_feedback(table))
    reader = f"create role reader in role cbidr_reader; grant select on {table.name} to reader; set local role reader"
    yield search("search-reader", "A reader with plain grants", setup=reader)
    policy = f"alter table {table.name} enable row level security"
    policy += f"; create policy most on {table.name} using (mod(id, 10) > 0)"
    yield search("search-policy", "A reader under a row policy that shows 90%", setup=f"{policy}; {reader}")
    yield search("search-clients", "16 clients at once; time for each query", contest=contests.crowded)
    yield search("search-lateral", "A lateral join; time for each query", contest=contests.lateral)


def others(table: Table) -> Iterator[Case]:
    knn = partial(call, table, "knn")
    yield case("knn", "Euclidean", knn(BY_VECTOR), plain.nearest(table))
    for name, about, argument, condition, extra in selections(table):
        yield case(f"knn-{name}", about, knn(BY_VECTOR + argument), plain.nearest(table, where=condition), **extra)
    for name, distance in DISTANCES.items():
        yield case(
            f"knn-{name}", f"By {name}", knn(f"{BY_VECTOR}, distance => '{name}'"), plain.nearest(table, distance)
        )
    ours = knn(f"""{BY_VECTOR}, distance => 'cosine', filter => '{{"age_group": 0, "smoker": 2}}'""")
    theirs = plain.nearest(table, DISTANCES["cosine"], "age_group = 0 and smoker = 2")
    yield case("knn-cosine-filter", "By cosine; `filter` keeps 2%", ours, theirs)
    ours = call(table, "within", f"{BY_VECTOR}, radius => %(radius)s")
    yield case("within", "A radius that holds about 0.1%", ours, plain.within(table))
    yield case("diverse", "k = 10", call(table, "diverse", BY_VECTOR), plain.diverse(table))

    # At unit length, cosine distance is half the squared Euclidean.
    for name, operator, radius in [
        ("euclidean", "<->", table.pair_radius),
        ("cosine", "<=>", table.pair_radius**2 / 2),
    ]:
        arguments = f"""radius => {radius}, distance => '{name}', filter => '{{"id": {{"lt": {PAIRED_ROWS}}}}}'"""
        ours = call(table, "pairs", arguments, "(id_a, id_b)::text, distance")
        about = f"The closest 100 pairs of up to {PAIRED_ROWS:,} rows"
        yield case(f"pairs-{name}", about, ours, plain.pairs(table, f"a.v {operator} b.v", radius))

    images = [plain.EUCLIDEAN, DISTANCES["cityblock"]]
    criteria = json.dumps([*FUSED, {"descriptor": "clinical"}])
    for method in ("topsis", "sum", "rank"):
        ours = call(table, "fuse", f"{BY_BOTH}, method => '{method}', criteria => '{criteria}'")
        theirs = plain.fuse(table, [*images, plain.clinical(table)], method)
        yield case(f"fuse-{method}", "Euclidean, cityblock and clinical", ours, theirs)
    yield case(
        "knn-fusion", "A configured fusion of Euclidean and cityblock",
        call(table, "knn", "like_id => %(id)s", "id, 1 - distance"),
        plain.like_row(table, plain.fuse(table, images, "topsis", where="id <> %(id)s")),
        setup=f"select cbidr.configure('{table.name}', '{json.dumps({'criteria': FUSED})}')",
    )  # fmt: skip
    yield searching(table, "search-cold", "The first query after a restart, with a cold cache", contest=contests.cold)


def diagnosing(arena: Arena) -> Result:
    table = arena.table
    with tables.connect(arena.url) as connection:
        [(fit,)] = connection.execute(
            "select m.parameters->'fit' from cbidr_engine.models m, cbidr_engine.collections c "
            "where c.id = m.collection and c.source = %s::regclass and m.kind = 'calibration' and m.in_use",
            [table.name],
        )
    ours = call(table, "diagnose", BY_BOTH, "(label, ids)::text, probability")
    return contests.warm(arena, ours, plain.diagnose(table, fit))


def with_labels(table: Table) -> Iterator[Case]:
    theirs = plain.like_row(table, plain.search(table, where="patient <> %(patient)b"))
    yield case("search-like-id", "`like_id`, less its patient", call(table, "search", "like_id => %(id)s"), theirs)
    yield searching(table, "search-group-by", "One row a patient", ", group_by => 'patient'", plain.by_patient(table))
    ours = call(table, "knn", f"{BY_VECTOR}, descriptor => 'auto'")
    yield case("knn-auto", "`descriptor => 'auto'`; the plain query is told the choice", ours, plain.nearest(table))
    yield Case("diagnose", "Four labels", diagnosing)
    ours = call(table, "concepts", f"{BY_VECTOR}, threshold => 0.1", "concept, score")
    yield case("concepts", "A vote of 30", ours, plain.concepts(table, 0.1))


def growing(table: Table) -> Iterator[Case]:
    def grown(arena: Arena, drained: bool) -> Result:
        with tables.connect(arena.url) as connection:
            [(rows,)] = connection.execute(f"select count(*) from {table.name}")
            cases.copy(connection, table.name, table.vectors, table.columns, range(rows, table.rows))
            if drained:
                cases.settle(connection, arena.url)
        theirs = plain.search(table, where="true" if drained else f"id < {table.old_rows}")
        return contests.warm(arena, call(table, "search", BY_BOTH), theirs)

    edit = f"update {table.name} set sex = 1 - sex where mod(id, 10) = 0"
    yield Case(
        "search-new", "A tenth more rows, not yet folded in; neither side ranks them", partial(grown, drained=False)
    )
    yield Case("search-new-drained", "A tenth more rows than the index was built on", partial(grown, drained=True))
    yield searching(table, "search-edited", "A tenth of the rows edited, not yet folded in", setup=edit)


# Each table, with its cases. Above 100,000 rows there is only the first.
TABLES: dict[str, Callable[[Table], Iterable[Case]]] = {
    "cases": lambda table: [*searches(table), *others(table)],
    "labelled": with_labels,
    "d128": lambda table: [searching(table, "search-128", "128-d")],
    "d384": lambda table: [searching(table, "search-384", "384-d")],
    "skin": lambda table: [searching(table, "search-profiles", "20 attributes, nearly every profile distinct")],
    "duplicates": lambda table: [searching(table, "search-duplicates", "Every image 100 times")],
    "growing": growing,
}


def report(one: Case, result: Result) -> None:
    slower = result.ours > max(result.plain + SLOWER_MS, result.plain * SLOWER_RATIO)
    verdict = "**wrong**" if not result.agree else "**slower**" if slower else ""
    figures = f"{result.ours:,.1f} | {result.plain:,.1f} | {result.plain / result.ours:.2f}"
    print(f"| `{one.name}` | {one.about} | {figures} | {result.queries} | {verdict} |", flush=True)


@click.command(help=__doc__)
@folder_options
@click.option("--rows", "sizes", type=click.IntRange(1000), multiple=True, default=[1000, 100_000], show_default=True)
@click.option("--only", multiple=True, metavar="NAME", help="A case, or a pattern such as 'knn*'. May be repeated.")
@click.option("--keep", is_flag=True, help="Reuse the tables of an earlier run.")
@click.option("--seconds", default=1.0, show_default=True, help="For each case, unless three turns take longer.")
def main(data: Path, work: Path, sizes: tuple[int, ...], only: tuple[str, ...], keep: bool, seconds: float) -> None:
    started, results = time.monotonic(), []
    with own_server(work) as server:
        for rows in sizes:
            if rows > 100_000:  # the table of benchmarks.search
                url, kinds = opened(server, "benchmark", keep=True), ["cases"]
                embeddings = crops.load(data / "mammograms", work, max(rows, MILLION))
            else:
                url, kinds = opened(server, f"operators_{rows}", keep), list(TABLES)
                embeddings = crops.load(data / "breast-ultrasound", work, 100_000)
            print(f"{rows:,} rows, median ms\n\n| Case | | cbidr | Plain SQL | Ratio | Queries | |\n|{'---|' * 7}")
            for kind in kinds:
                table = tables.make(kind, embeddings, rows, data)
                chosen = [c for c in TABLES[kind](table) if any(fnmatch(c.name, name) for name in only or "*")]
                if chosen and kind == "growing":  # its cases change it
                    tables.drop(url, table)
                    tables.load(url, table, table.old_rows)
                for one in chosen:
                    tables.load(url, table, rows)
                    results.append(one.run(Arena(server, url, table, seconds)))
                    report(one, results[-1])
    print(f"\n{time.monotonic() - started:.0f} s in all")
    if not results or not all(result.agree for result in results):
        raise click.ClickException("some answers differ" if results else f"no case is named {' or '.join(only)}")


if __name__ == "__main__":
    main()
