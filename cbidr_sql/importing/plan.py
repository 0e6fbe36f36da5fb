"""What the collection should hold: its columns, their roles, and the cases of each image.

Making a plan reads the folder and the table, and writes nothing.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing import concepts, fields, mias, slices
from cbidr_sql.importing.catalogue import Catalogue, Image, open_catalogue, scratch_database
from cbidr_sql.importing.contents import HEADER_COLUMNS, VOLUME_COLUMNS
from cbidr_sql.importing.matching import Matches, find_file_column
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.regions import Mask, Region, Regions
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.categories import Spellings
from cbidr_sql.importing.tables.mias import HEADINGS, INFO
from cbidr_sql.importing.tables.table import Table
from cbidr_sql.importing.tables.text import clean, name_key
from cbidr_sql.importing.target import Target

_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_NEED_A_TABLE = ("file_column", "file_pattern", "region", "concepts", "no_concept", "sheet", "encoding", "listed_only")
PARENT_FOLDER = re.compile("([^/]+)/[^/]*$")


@dataclass
class Case:
    values: dict[str, Any] = field(default_factory=dict)
    mask: Mask | None = None
    listed: bool = False  # it is a row of the table


class Plan:
    def __init__(
        self,
        options: Options,
        target: Target,
        attached: Mapping[str, Any],
        report: Report,
        stack: ExitStack,
        on_file: Callable[[], None],
    ) -> None:
        """`attached` is the collection's row of `cbidr.collections`, if it has one."""
        self.options, self._target, self._attached, self._report = options, target, attached, report
        self._stack, self._on_file = stack, on_file
        self._table: Table | None = None
        self._matches: Matches | None = None
        self._regions: Regions | None = None
        self.concepts: concepts.Concepts | None = None
        self._fields: list[fields.Field] = []
        self._spellings = Spellings(target.spellings("label"))
        patterns = {"label": options.label_pattern, "patient": options.patient_pattern}
        self._patterns = {name: pattern for name, pattern in patterns.items() if pattern}

        if options.link and not options.folder.is_dir():
            raise CbidrError("--link needs a folder; unpack the zip, or import it without --link")
        self._choose_table()  # before the folder, which takes long, so that a mistake in it shows at once
        self.catalogue = self._scan(options.folder, report)
        if not next(self.catalogue.images(), None):
            raise CbidrError(f"there are no images in {options.folder}")
        if self._table:
            self._match(self._table)
        elif all(image.mask for image in self.catalogue.images()):  # then the masks are what is searched
            self.catalogue.scratch.execute("update images set mask = 0")
        self._check_patterns()
        self._choose_columns()
        self.roles = self._choose_roles()

    def _scan(self, path: Path, report: Report | None = None) -> Catalogue:
        return self._stack.enter_context(open_catalogue(path, report or Report(), self._on_file))

    def _choose_table(self) -> None:
        path, stored = self.options.table, self._target.table_columns
        if not path and (not stored or HEADINGS[-1] in stored):  # a found table must not replace the user's own
            path = mias.find_info(self.options.folder, self._stack, self._report)
        if path:
            self._table = self._read_table(path)
            if self._table.layout is INFO:
                self.options = mias.with_defaults(self.options, self._attached)
        elif option := next((name for name in _NEED_A_TABLE if getattr(self.options, name)), None):
            raise CbidrError(f"--{option.replace('_', '-')} needs --table")

    def _read_table(self, path: Path) -> Table:
        options, scratch = self.options, self._stack.enter_context(scratch_database())
        table = Table(scratch, path, encoding=options.encoding, sheet=options.sheet, expected=options.headings)
        for typed in options.headings:
            if typed == options.file_column or name_key(typed) not in map(name_key, HEADER_COLUMNS):
                fields.require_column(table, typed)
        self._report.warnings += table.warnings
        for line, cells in table.above_header:
            self._report.note(Finding.ABOVE_HEADER, f"line {line}: {' '.join(filter(None, cells))[:80]}")
        return table

    def _match(self, table: Table) -> None:
        if pattern := self.options.file_pattern:
            self.catalogue.add_names(partial(_extract, pattern))
        typed = self.options.file_column
        self._file_position = fields.require_column(table, typed) if typed else find_file_column(table, self.catalogue)
        self._matches = Matches(table, self._file_position, self.catalogue, self._report)
        if table.layout is INFO:
            listed = (image for image in self.catalogue.images() if self.has_row(image.file))
            mias.check_sizes(listed, self.options, self._report)
        if self.options.region:
            positions = [fields.require_column(table, typed) for typed in self.options.region]
            self._regions = Regions(table, positions, self._matches, self.catalogue, self.options, self._scan)

    def _check_patterns(self) -> None:
        for name, pattern in self._patterns.items():
            if not any(_extract(pattern, image.file) for image in self.images()):
                how = "its folder" if pattern is PARENT_FOLDER else f"the pattern {pattern.pattern!r}"
                raise CbidrError(f"no file gets a {name} from {how}; one is {next(self.images()).file!r}")

    def _choose_columns(self) -> None:
        self.count, has_frames, from_headers = 0, "frame" in self._target.columns, set[str]()
        has_positions = slices.NUMBER in self._target.columns
        for image in self.images():
            self.count += 1
            has_positions |= image.position is not None or (image.frames > 1 and image.format in ("DICOM", "NIfTI"))
            has_frames |= image.frames > 1
            if image.format == "DICOM":
                from_headers.update(HEADER_COLUMNS)
            elif image.frames > 1:
                from_headers.update(VOLUME_COLUMNS)
        first = {"file": "text", "image": "text" if self.options.link else "bytea"}
        last = dict.fromkeys(self._patterns, "text") | ({"frame": "integer"} if has_frames else {})
        if self._regions and self._regions.are_masks:
            last |= {"region": "bytea", "region_sha256": "text"}
        elif self._regions:
            last["region"] = "text"
        last["sha256"] = "text"
        if self._table:
            own = {"id", "frame", *first, *last, *_SYSTEM_COLUMNS}
            if self.options.preset == "lung-ct":  # a table's "series" is often a number that recurs in each study
                own |= from_headers & slices.POSITION_COLUMNS
            if has_positions:
                own |= {slices.NUMBER} - self._target.table_columns
            self._read_fields(self._table, own)
        if self.concepts:
            last = {concepts.COLUMN: "text[]"} | last
        elif self.options.no_concept or (self.options.vocabulary and not self._attached.get("concepts")):
            option = "--no-concept" if self.options.no_concept else "--vocabulary"
            raise CbidrError(f"{option} needs --concepts, or a concept file as --table")
        middle = {field.name: field.column.sql_type for field in self._fields}
        # A table knows better than a header, and so does an earlier one that made the column.
        self.header_columns = {
            name: type
            for name, type in HEADER_COLUMNS.items()
            if name in from_headers - {*middle, *last} and name not in self._target.table_columns
        }
        self.headings = {f.name: self._table.headings[f.position] for f in self._fields if self._table}
        self.file_column = next((f.name for f in self._fields if f.position == self._file_position), None)
        self.numbers_slices = (
            has_positions
            and self.header_columns.keys() >= slices.POSITION_COLUMNS
            and slices.NUMBER not in self._target.table_columns
        )
        numbered = {slices.NUMBER: "integer"} if self.numbers_slices else {}
        self.columns = first | middle | self.header_columns | numbered | last

    def _read_fields(self, table: Table, own: set[str]) -> None:
        options, target, report = self.options, self._target, self._report
        positions = concepts.source_positions(table, options, target, report)
        if positions or concepts.stored_recipe(target):
            own = own | {concepts.COLUMN}
        names = fields.name_columns(table, own, target)
        has_other_rows = sum(not self.has_row(file) for file, _ in target.files()) > 0
        self._fields = fields.read_fields(
            table, names, self._file_position, options, target, self._attached, has_other_rows, report
        )
        if positions:
            concepts.check_column(target, list(names.values()))
            sources = [field for field in self._fields if field.position in positions]
            spellings = target.spellings(concepts.COLUMN) if has_other_rows else []
            self.concepts = concepts.Concepts(table, sources, options, target, spellings, report)

    def _choose_roles(self) -> dict[str, Any]:
        """Only those that this import has a word on."""
        options = self.options
        roles: dict[str, Any] = {"key": "id", "image": "image"}
        roles |= {name: name for name in self._patterns}
        if options.link and "frame" in self.columns:  # a stored image is one frame already
            roles["frame"] = "frame"
        if self._regions:
            roles["region"] = "region"
        if self.concepts:
            roles["concepts"] = concepts.COLUMN
        if "patient" in self.headings and "tags" in self.header_columns:  # in place of the header's
            roles["patient"] = "patient"
        for role, typed in (("label", options.label), ("patient", options.patient)):
            if typed:
                roles[role] = self._column_name(typed)
        if options.clinical:
            roles["clinical"] = list(dict.fromkeys(map(self._column_name, options.clinical)))
        return roles

    def _column_name(self, typed: str) -> str:
        position = self._table.position(typed) if self._table else None
        names = [field.name for field in self._fields if field.position == position]
        others = [*self.header_columns, *self._patterns, *self._target.columns]
        names += [name for name in others if name_key(name) == name_key(typed)]
        if not names:
            raise fields.no_such_column(typed, dict.fromkeys([*self.headings.values(), *others]))
        return names[0]

    def has_row(self, file: str) -> bool:
        return bool(self._matches and self._matches.lines(file))

    def images(self, report: Report | None = None) -> Iterator[Image]:
        """Those that become cases, in the order of their ids. The others go to `report`."""
        for image in self.catalogue.images():
            unlisted = self._table and not self.has_row(image.file)
            if report and (image.mask or unlisted):
                report.note(Finding.MASK if image.mask else Finding.IMAGE_WITHOUT_ROW, image.file)
            if not image.mask and not (unlisted and self.options.listed_only):
                yield image

    def cases(self, file: str) -> list[Case]:
        named = {name: _extract(pattern, file) for name, pattern in self._patterns.items()}
        if None in named.values():
            self._report.note(Finding.PATTERN_MISS, file)
        if label := named.get("label"):
            named["label"] = self._spellings.unify(label)
        cases: dict[str, Case] = {}
        lines = self._matches.lines(file) if self._matches else []
        for line in lines:
            for case in self._cases_of(line, file):
                case.values |= named
                if cases.setdefault(repr(case.values), case) is not case:
                    self._report.note(Finding.REPEATED_ROW, f"line {line}: {file}")
        if len(lines) > 1 and len(cases) > 1:
            self._report.note(Finding.SEVERAL_ROWS, f"{file}: lines {', '.join(map(str, lines))}")
        return list(cases.values()) or [Case(named)]

    def _cases_of(self, line: int, file: str) -> Iterator[Case]:
        assert self._table
        cells = self._table.cells(line)
        values = {field.name: field.column.value(cells[field.position]) for field in self._fields}
        if self.concepts:
            values[concepts.COLUMN] = self.concepts.of(cells)
        regions: list[Region] = self._regions.of(line, cells, file, self._report) if self._regions else [None]
        for region in regions:
            if isinstance(region, Mask):
                yield Case(values | {"region_sha256": region.image.sha256}, region, listed=True)
            else:
                marked = {
                    name: region for name in ("region", "region_sha256") if self._regions and name in self.columns
                }
                yield Case(values | marked, listed=True)


def _extract(pattern: re.Pattern[str], file: str) -> str | None:
    """The first group, or the whole match. Only a pattern with a slash sees the file's folders."""
    match = pattern.search(file if "/" in pattern.pattern else file.rpartition("/")[2])
    return (clean(match[min(pattern.groups, 1)] or "") or None) if match else None
