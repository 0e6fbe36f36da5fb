"""Brings the stored rows of each image into line with the plan, and keeps their ids."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import psycopg
from psycopg.rows import dict_row
from psycopg.sql import SQL, Identifier

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.importing.catalogue import Image
from cbidr_sql.importing.contents import Contents, MaskMisfitError
from cbidr_sql.importing.folders import READ_ERRORS
from cbidr_sql.importing.plan import Case, Plan
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.target import Target

BATCH_FILES = 500
BATCH_BYTES = 128 << 20

Row = dict[str, Any]


class Writer:
    def __init__(self, target: Target, plan: Plan, report: Report) -> None:
        self._target, self._plan, self._report = target, plan, report
        self._cursor = psycopg.RawCursor(target.connection)
        self._statement = lru_cache(256)(self._compose)

    def write(self, on_file: Callable[[], None]) -> None:
        """A batch is a transaction, so an interrupted import leaves whole images and loses one batch."""
        connection = self._target.connection
        for batch in _batches(self._plan.images(self._report)):
            with connection.transaction():
                stored = self._stored(batch)
                with connection.pipeline():
                    for image in batch:
                        self._write_image(image, self._plan.cases(image.file), stored[image.file])
                        on_file()

    def _stored(self, batch: list[Image]) -> dict[str, list[Row]]:
        light = [name for name, type in self._plan.columns.items() if type not in ("bytea", "jsonb")]
        cursor = self._target.run(
            "select id, {columns} from {table} where file = any($1) order by id",
            [image.file for image in batch],
            columns=SQL(", ").join(map(Identifier, light)),
        )
        cursor.row_factory = dict_row
        rows = defaultdict(list)
        for row in cursor:
            rows[row["file"]].append(row)
        return rows

    def _write_image(self, image: Image, cases: list[Case], stored: list[Row]) -> None:
        if image.problem:
            kept = "; the stored copy was kept" if stored and stored[0]["sha256"] != image.sha256 else ""
            self._report.note(Finding.BROKEN, f"{image.file}: {image.problem}{kept}")
            if kept:  # it may be the last sound one
                self._report.rows["unchanged"] += len(stored)
                return
        if self._plan.options.link and image.frames > 1 and image.file.lower().endswith(".gz"):
            self._report.note(Finding.SLOW_LINK, image.file)
        # A volume may turn out to be damaged after some of its frames have been written.
        several = image.frames > 1 or len(cases) > 1
        try:
            with self._target.connection.transaction() if several else nullcontext(), ExitStack() as stack:
                folder, link = self._plan.catalogue.folder, self._plan.options.link
                contents = Contents(folder, image, self._plan.header_columns, stack, link=link)
                outcomes = Counter(self._write_frames(image, cases, stored, contents))
            self._report.rows.update(outcomes)
        except (ImageError, MaskMisfitError, *READ_ERRORS) as error:
            if isinstance(error, ImageError) and not image.problem and image.size <= MAX_BYTES:
                self._write_image(image._replace(frames=1, problem=str(error)), cases, stored)
            else:
                self._report.note(Finding.UNREADABLE, f"{image.file}: {error}")

    def _write_frames(self, image: Image, cases: list[Case], stored: list[Row], contents: Contents) -> Iterator[str]:
        by_frame = defaultdict(list)
        for row in stored:
            by_frame[row.get("frame")].append(row)
        frames: Iterable[int | None] = range(1, image.frames + 1) if image.frames > 1 else [None]
        for frame in frames:
            for case, row in _pair(cases, by_frame.pop(frame, [])):
                if case is None:
                    by_frame[0].append(row)
                elif row is None:
                    yield self._insert(image, frame, case, contents)
                else:
                    yield self._update(image, frame, case, contents, row)
        if surplus := [row["id"] for rows in by_frame.values() for row in rows]:
            self._target.run("delete from {table} where id = any($1)", surplus)
            yield from ["removed"] * len(surplus)

    def _insert(self, image: Image, frame: int | None, case: Case, contents: Contents) -> str:
        values = {"file": image.file} | case.values | contents.values(frame)
        if frame:
            values["frame"] = frame
        if case.mask:
            values["region"] = contents.mask(case.mask, frame)
        self._execute(values)
        return "added"

    def _update(self, image: Image, frame: int | None, case: Case, contents: Contents, row: Row) -> str:
        changes = _changes(case, row)
        if case.mask and "region_sha256" in changes:
            changes["region"] = contents.mask(case.mask, frame)
        path = str(self._plan.catalogue.folder.path / image.file)
        if row["sha256"] != image.sha256 or row.get("image", path) != path:
            changes |= contents.values(frame)
            if row.get("image") == path:  # the triggers cannot see that a linked file has changed
                self._execute({"image": None}, row["id"])
        if not changes:
            return "unchanged"
        self._execute(changes, row["id"])
        return "updated"

    def _execute(self, values: Row, id: int | None = None) -> None:
        statement = self._statement(tuple(values), id is None)
        self._cursor.execute(statement, [*values.values()] if id is None else [*values.values(), id])

    def _compose(self, columns: tuple[str, ...], insert: bool) -> bytes:
        places = ", ".join(f"${number}" for number in range(1, len(columns) + 1))
        template = (
            f"insert into {{table}} ({{columns}}) values ({places})"
            if insert
            else f"update {{table}} set ({{columns}}) = row({places}) where id = ${len(columns) + 1}"
        )
        return self._target.sql(template, columns=SQL(", ").join(map(Identifier, columns))).as_bytes()


def _changes(case: Case, row: Row) -> Row:
    """A mask's bytes are not in `row`; its hash stands for them."""
    changes = {name: value for name, value in case.values.items() if row.get(name) != value}
    if "region_sha256" in changes:
        changes["region"] = None
    return changes


def _pair(cases: list[Case], rows: list[Row]) -> list[tuple[Any, Any]]:
    """Each case with the stored row that it was, if any; then the rows that no case is left for."""
    if not cases[0].listed:  # without a row in this table, what an earlier table said stays
        return [(cases[0], row) for row in rows] or [(cases[0], None)]
    pairs, changed, rows = [], [], list(rows)
    for case in cases:
        same = next((row for row in rows if not _changes(case, row)), None)
        if same:
            rows.remove(same)
            pairs.append((case, same))
        else:
            changed.append(case)
    return pairs + list(zip_longest(changed, rows))


def _batches(images: Iterable[Image]) -> Iterator[list[Image]]:
    batch, size = [], 0
    for image in images:
        batch.append(image)
        size += image.size
        if len(batch) == BATCH_FILES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
