"""`cbidr evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli import printable
from cbidr_sql.cli.common import format_option, print_report, print_rows, with_client, write_csv
from cbidr_sql.cli.names import collection_named, column_named
from cbidr_sql.cli.progress import run_job
from cbidr_sql.client import Client

PRINTED_CONCEPTS = 20
CONCEPT_FIGURES = ("precision", "recall", "f1", "f1_nearest")


def _writable(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Checked now, and not after the work."""
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist")
    return path


_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command("evaluate")
@click.argument("name")
@click.option("--descriptor", "descriptors", metavar="D", multiple=True, help="Evaluate these, side by side.")
@click.option(
    "--tune/--no-tune", default=None, help="Run tune inside each fold. By default, if the collection is tuned."
)
@click.option(
    "--add/--no-add", default=None, help="Whether that tune tries more descriptors. By default, as yours did."
)
@click.option("--auto/--no-auto", default=None, help="Measure the meta-learner. By default, from ten parameters on.")
@click.option("-k", "--k", type=int, help="Give precision and mAP at this k, besides 10.")
@click.option("--folds", type=int, help="6 by default.")
@click.option("--test-fraction", type=float, help="Hold out this share at random, instead of folds.")
@click.option("--repeats", type=int, help="With --test-fraction, how many times.")
@click.option("--split", type=click.Choice(["patient", "random"]), help="random splits by image, and reports the leak.")
@click.option("--split-column", metavar="C", help="A column of train and test, or of fold names.")
@click.option("--relevance", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Your own judgements.")
@click.option("--seed", type=int)
@click.option("--report", type=_OUTPUT, callback=_writable, help="Write the HTML report here.")
@click.option("--queries", type=_OUTPUT, callback=_writable, help="Write each query's result here, as CSV.")
@format_option
@with_client
def command(
    client: Client, name: str, report: Path | None, queries: Path | None, output_format: str, **options: Any
) -> None:
    """Measure search, diagnosis and tagging in collection NAME, on patients that nothing was learned from."""
    collection = collection_named(client, name)
    table = collection["collection"]
    options["descriptors"] = options["descriptors"] or None
    if options["split_column"]:
        options["split_column"] = column_named(client, table, options["split_column"])
    if options["relevance"]:
        from cbidr_sql.cli.judgements import read_judgements

        options["relevance"] = read_judgements(client, collection, options["relevance"])
    summary = run_job(client, table, "evaluate", options)
    if report:
        page = client.connection.execute("select report from cbidr.evaluations where id = %s", [summary["evaluation"]])
        report.write_text(page.fetchall()[0][0], encoding="utf-8")
    if queries:
        query = "select * from cbidr.evaluation_queries where evaluation = %s order by variant, fold, id"
        cursor = client.connection.execute(query, [summary["evaluation"]])
        with queries.open("w", newline="", encoding="utf-8") as file:
            write_csv(file, [[column.name for column in cursor.description or []], *cursor])
    _print(summary, output_format)


def _print(summary: dict[str, Any], output_format: str) -> None:
    parts = [summary] * ("top1" in summary) + ([summary["tagging"]] if "tagging" in summary else [])
    if output_format == "json":
        print_report(summary, "json")
    elif output_format == "csv":
        blank = dict.fromkeys(["variant", *(key for part in parts for key in part["figures"])])
        rows: dict[str, dict[str, Any]] = {}
        for part in parts:
            for variant in part["variants"]:
                rows.setdefault(variant["variant"], dict(blank)).update(
                    {key: variant[key] for key in ["variant", *part["figures"]]}
                )
        print_rows(list(rows.values()), "csv")
    else:
        if "top1" in summary:
            _print_figures(summary)
        if summary.get("meta_learner"):
            _print_meta_learner(summary["meta_learner"])
        if "tagging" in summary:
            click.echo("\n" * ("top1" in summary), nl=False)
            _print_figures(summary["tagging"])
            _print_concepts(summary["per_concept"])
    for note in summary["notes"]:
        click.echo(f"Note: {printable(note)}", err=output_format != "table")


def _print_figures(part: Mapping[str, Any]) -> None:
    rows = [{"": key} | {v["variant"]: _figure(v, key) for v in part["variants"]} for key in part["figures"]]
    print_rows(rows, "table")
    extent = "{queries:,} queries among {cases:,} cases, split by {split}, {folds} fold(s)".format_map(part)
    click.echo(f"{printable(extent)}; percent, with 95% intervals.")


def _print_concepts(per_concept: Mapping[str, Any]) -> None:
    commonest = sorted(per_concept.items(), key=lambda item: (-item[1]["images"], item[0]))[:PRINTED_CONCEPTS]
    rows = [
        {"concept": f"{concept} {line.get('name') or ''}".strip(), "images": line["images"], "given": line["given"]}
        | {key: "" if line[key] is None else f"{100 * line[key]:5.1f}" for key in CONCEPT_FIGURES}
        for concept, line in commonest
    ]
    click.echo()
    print_rows(rows, "table")
    if len(per_concept) > len(rows):
        click.echo(f"--report and --format json have all {len(per_concept):,} concepts.")


def _print_meta_learner(found: Mapping[str, Any]) -> None:
    click.echo(f"\nThe meta-learner, on {found['queries']:,} queries:")
    rows = [
        {
            "": name,
            "majority": f"{100 * way['accuracy']:.1f}",
            "nearest": f"{100 * way['top1']:.1f}",
            "parameter": way.get("parameter"),
        }
        for name, way in found["ways"].items()
    ]
    print_rows(rows, "table")
    if found["retraining"]:
        told = "Over {chunks} chunks of labels it retrained {retrains} times, with accuracy {accuracy:.1%}; "
        click.echo((told + "retraining always, {accuracy_retraining_always:.1%}.").format_map(found["retraining"]))


def _figure(variant: Mapping[str, Any], key: str) -> str:
    ends = variant["intervals"].get(key)
    return f"{100 * variant[key]:4.1f}" + (f" ({100 * ends[0]:.1f} to {100 * ends[1]:.1f})" if ends else "")
