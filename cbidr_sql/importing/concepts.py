"""The `concepts` column: each row's tags, from one or several of the table's columns."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import islice

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.fields import Field, require_column
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.categories import MAX_CATEGORIES, Spellings, set_separators, split
from cbidr_sql.importing.tables.columns import ColumnReader
from cbidr_sql.importing.tables.concept_lists import CONCEPT_LIST
from cbidr_sql.importing.tables.table import Table
from cbidr_sql.importing.tables.text import clean, fold
from cbidr_sql.importing.target import Target

COLUMN = "concepts"
_MARK = "Concepts imported from "
_PRINTED_LIST = re.compile(r"""\[ ?(?:(?:'[^']*'|"[^"]*"),? ?)*\]""")  # as a data frame exports one
_QUALIFIER = re.compile(r".+?(?: - |: )")


@dataclass(frozen=True)
class Recipe:
    """Kept as the column's comment, so that the next import fills it the same way."""

    columns: Sequence[str]
    no_concept: Sequence[str]

    @property
    def note(self) -> str:
        return _MARK + json.dumps(asdict(self), ensure_ascii=False)


def stored_recipe(target: Target) -> Recipe | None:
    note = target.notes.get(COLUMN, "")
    return Recipe(**json.loads(note.removeprefix(_MARK))) if note.startswith(_MARK) else None


def source_positions(table: Table, options: Options, target: Target, report: Report) -> list[int]:
    """The table's columns that give concepts: those named, or a concept file's own, or those of last time."""
    if options.concepts:
        return list(dict.fromkeys(require_column(table, typed) for typed in options.concepts))
    if table.layout is CONCEPT_LIST:
        return [1]
    recipe = stored_recipe(target)
    found = {name: table.position(name) for name in recipe.columns} if recipe else {}
    missing = [name for name, position in found.items() if position is None]
    if 0 < len(missing) < len(found):
        report.warnings.append(f"The concepts were left as they are, since {table.name} lacks {', '.join(missing)}.")
    return [] if missing else [position for position in found.values() if position is not None]


class Concepts:
    def __init__(
        self,
        table: Table,
        sources: Sequence[Field],
        options: Options,
        target: Target,
        spellings: Sequence[str],
        report: Report,
    ) -> None:
        """`spellings` are the tags that the collection already uses."""
        earlier = None if options.concepts else stored_recipe(target)
        no_concept = options.no_concept or (earlier.no_concept if earlier else ())
        self.recipe = Recipe([source.name for source in sources], list(no_concept))
        nothing = {fold(clean(text)) for text in no_concept}
        if table.layout is CONCEPT_LIST:  # it lists an image without ids when it has none
            nothing.add("")
        self._columns = [
            _ColumnTags(table, source, f"{source.name}=" if len(sources) > 1 else "", nothing, options, spellings)
            for source in sources
        ]
        for column in self._columns:
            column.report_spellings(report)
        for text in options.no_concept:
            if not any(column.holds(fold(clean(text))) for column in self._columns):
                report.warnings.append(f"--no-concept {text!r} matches no value in {table.name}.")

    def of(self, cells: list[str]) -> list[str] | None:
        """None if every cell is unknown, which differs from having no tag."""
        known = [tags for column in self._columns if (tags := column.tags(cells)) is not None]
        return sorted(set().union(*known)) if known else None


class _ColumnTags:
    def __init__(
        self, table: Table, source: Field, prefix: str, nothing: set[str], options: Options, spellings: Sequence[str]
    ) -> None:
        self._table, self._source, self._prefix, self._nothing = table, source, prefix, nothing
        self._unknown = ColumnReader(table, source.position, options.conventions).unknown
        self._spellings = Spellings(spellings)
        self._common = [tally.text for tally in islice(table.tallies(source.position), MAX_CATEGORIES)]
        stored = [tag.removeprefix(prefix) for tag in spellings if tag.startswith(prefix)]
        self._separators = "|;&," if "," in set_separators([*self._common, *stored]) else "|;&"
        leading = [*stored, *(part for text in self._common for part in self._split(text)[:1])]
        self._leading = set(map(fold, leading))

    def tags(self, cells: list[str]) -> set[str] | None:
        known = [part for part in self._parts(cells[self._source.position]) if not self._is_unknown(part)]
        tags = {self._spellings.unify(self._prefix + part) for part in known if not self._is_nothing(part)}
        return tags if known else None

    def holds(self, key: str) -> bool:
        parts = (part for tally in self._table.tallies(self._source.position) for part in self._parts(tally.text))
        return any(key in self._keys(part) for part in parts)

    def report_spellings(self, report: Report) -> None:
        """Also settles them: the most frequent comes first."""
        pairs = (
            pair
            for text in self._common
            if not self._is_nothing(text)
            for pair in zip(self._split(text), self._parts(text), strict=False)
        )
        for typed, part in dict.fromkeys(pairs):
            if not self._is_unknown(part) and not self._is_nothing(part):
                usual = self._spellings.unify(self._prefix + part)
                if usual != self._prefix + typed:
                    report.note(Finding.MERGED_SPELLING, f"{COLUMN}: {self._prefix + typed!r} as {usual!r}")

    def _keys(self, part: str) -> set[str]:
        return {fold(part), fold(f"{self._source.name}={part}")}

    def _is_nothing(self, part: str) -> bool:
        return part == "[]" or not self._nothing.isdisjoint(self._keys(part))

    def _is_unknown(self, part: str) -> bool:
        return fold(part) in self._unknown and not self._is_nothing(part)

    def _split(self, text: str) -> list[str]:
        if _PRINTED_LIST.fullmatch(text):
            return [clean(quoted[1:-1]) for quoted in re.findall(r"""'[^']*'|"[^"]*\"""", text)] or ["[]"]
        return split(text, self._separators)

    def _parts(self, text: str) -> list[str]:
        if self._is_nothing(text) or not (parts := self._split(text)):
            return [text if self._is_nothing(text) else ""]
        # In `mass - round&dense`, `dense` is `mass - dense` if other cells begin so, and none begins with `dense`.
        if qualifier := _QUALIFIER.match(parts[0]):
            return [self._qualify(part, qualifier[0]) for part in parts]
        return parts

    def _qualify(self, part: str, qualifier: str) -> str:
        is_short = fold(qualifier + part) in self._leading and fold(part) not in self._leading
        return qualifier + part if is_short else part


def check_column(target: Target, names: Sequence[str]) -> None:
    """An earlier table's column of that name gives way only if this table, which has `names`, still holds it."""
    if COLUMN in target.table_columns and f"source_{COLUMN}" not in names:
        raise CbidrError(f"{target.name} has a column {COLUMN!r} from another table; choose another name")
