"""The loading step: makes or updates the table. It needs no worker, and attaches nothing."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.importing import concepts
from cbidr_sql.importing.attaching import releasing, require_preset, settings
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.plan import Plan
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.slices import number_slices
from cbidr_sql.importing.target import COLUMN_MARK, Target
from cbidr_sql.importing.vocabulary import Entry, read_vocabulary
from cbidr_sql.importing.writing import Writer

# Starts a stage, given its name and its number of files if known, and returns what to call after each file.
Stage = Callable[[str, int | None], Callable[[], None]]


@dataclass(frozen=True)
class Loaded:
    target: Target
    roles: dict[str, Any]  # arguments for attach
    headings: dict[str, str]  # each column's heading in the table
    file_column: str | None
    vocabulary: list[Entry] | None
    report: Report


def load(
    client: Client,
    name: str,
    options: Options,
    *,
    report: Report | None = None,
    stage: Stage = lambda *_: lambda: None,
) -> Loaded:
    report = report or Report()
    if options.preset:
        require_preset(client, options.preset)
    vocabulary = read_vocabulary(options.vocabulary, report.warnings.append) if options.vocabulary else None
    target = Target(client.connection, name)
    with target.claim(), ExitStack() as stack:
        if target.columns and options.link != (target.columns.get("image") == "text"):
            advice = "without" if options.link else "with"
            raise CbidrError(f"{name} was imported {advice} --link; do so again, or choose another name")
        attached = settings(client, name)
        plan = Plan(options, target, attached, report, stack, stage("Reading files", None))
        with client.connection.transaction():
            if target.columns:
                _compare_files(target, plan, report)
                _check_region(target, plan)
                _alter(client, target, plan, report)
            else:
                target.create(plan.columns, plan.catalogue.folder.path)
            for column, heading in plan.headings.items():
                if column not in target.table_columns:
                    target.set_note(column, COLUMN_MARK + heading)
            if plan.concepts:
                target.set_note(concepts.COLUMN, plan.concepts.recipe.note)
        Writer(target, plan, report).write(stage("Storing images", plan.count))
        if plan.numbers_slices:
            number_slices(target)
        if report.rows["added"]:
            target.run("analyze {table}")
    from_headers = {
        role: role
        for role in ("patient", "series")
        if role in plan.header_columns and not attached.get(role) and target.has_values(role)
    }
    return Loaded(target, from_headers | plan.roles, plan.headings, plan.file_column, vocabulary, report)


def _compare_files(target: Target, plan: Plan, report: Report) -> None:
    """Under the same name, another folder may hold another patient's image."""
    folder = plan.catalogue.folder.path
    is_elsewhere = target.origin != str(folder)
    with closing(target.files()) as files:
        for file, sha256 in files:
            image = plan.catalogue.image(file)
            if image is None:
                report.note(Finding.GONE, file)
            elif is_elsewhere and image.sha256 != sha256 and not plan.options.overwrite:
                raise CbidrError(
                    f"{target.name} holds another {file!r}, and was made from {target.origin}; "
                    "rename the file, or replace the stored one with --overwrite"
                )
    if is_elsewhere and not report.counts[Finding.GONE]:  # the folder has moved
        target.set_origin(folder)


def _check_region(target: Target, plan: Plan) -> None:
    region = plan.columns["region"] if "region" in plan.roles else None
    if region and ("region" in target.table_columns or target.columns.get("region", region) != region):
        raise CbidrError(f"{target.name} has another kind of region column already; choose another name")
    if not region and "region" in target.columns.keys() - target.table_columns:
        with closing(target.files_with_several_regions()) as files:
            for (file,) in files:
                if plan.has_row(file):  # its cases could no longer be told apart, and all but one would go
                    raise CbidrError(f"{target.name} has a case for each region of {file!r}; give --region again")


def _alter(client: Client, target: Target, plan: Plan, report: Report) -> None:
    for column, type in plan.columns.items():
        if column not in target.columns:
            target.add(column, type)
    changed = {column: type for column, type in plan.columns.items() if target.columns[column] != type}
    if changed:
        with releasing(client, target.name, changed):
            for column, type in changed.items():
                report.warnings.append(
                    f"{column} was {target.columns[column]} and is now {type}; if you had set its coding, set it again."
                )
                target.retype(column, type, plan.has_row)
