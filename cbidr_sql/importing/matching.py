"""Which rows of the table belong to which images."""

from collections.abc import Iterator
from itertools import islice

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.catalogue import Catalogue, path_parts
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.categories import split
from cbidr_sql.importing.tables.table import Table

_SAMPLE = 2000  # distinct texts of a column that are tried as file names
NAME_SEPARATORS = "|&;"


def find_file_column(table: Table, catalogue: Catalogue) -> int:
    def score(position: int) -> int:
        matches = (catalogue.find(tally.text) for tally in islice(table.tallies(position), _SAMPLE))
        paths = {match.paths[0] for match in matches if match}
        return sum(not ((image := catalogue.image(path)) and image.mask) for path in paths)

    scores = [score(position) for position in range(len(table.headings))]
    best = [position for position, found in enumerate(scores) if found == max(scores)]
    if not max(scores):
        raise CbidrError(f"no column of {table.name} names images in {catalogue.folder.path}")
    if len(best) > 1:
        headings = " and ".join(repr(table.headings[position]) for position in best)
        raise CbidrError(f"the columns {headings} all name images; choose one with --file-column")
    return best[0]


class Matches:
    """Making it drops the table's rows without an image, so that totals and units never decide a type."""

    def __init__(self, table: Table, position: int, catalogue: Catalogue, report: Report) -> None:
        self._table, self._position, self._catalogue = table, position, catalogue
        self._scratch = catalogue.scratch
        self._scratch.executescript(
            "create table links (file text, line integer, agrees integer, primary key (file, line));"
            "create index by_line on links (line)"
        )
        heading = table.headings[position]
        if (match := catalogue.find(heading)) and match.paths[0].casefold().endswith(heading.casefold()):
            raise CbidrError(f"{table.name} has no header: line {table.header_line} names an image; add one")
        self._link()
        self._drop_unlinked(report)
        self._mark_masks()

    def _link(self) -> None:
        folders_agree = False
        for line, cells in self._table.lines():
            reference = cells[self._position]
            if not (match := self._catalogue.find(reference)):
                continue
            if len(match.paths) > 1 and not self._are_copies(match.paths):
                raise CbidrError(
                    f"{self._table.name}, line {line}: {reference!r} may be {match.paths[0]!r} or "
                    f"{match.paths[1]!r}; give paths in the table, or import one folder at a time"
                )
            folders_agree |= match.agrees and len(path_parts(reference)) > 1
            links = ((file, line, match.agrees) for file in self._catalogue.files_at(match.paths[0]))
            self._scratch.executemany("insert into links values (?, ?, ?)", links)
        # Another computer's paths match by their endings. But beside train/1.png, test/1.png is another file.
        if folders_agree:
            self._scratch.execute("delete from links where not agrees")

    def _are_copies(self, paths: list[str]) -> bool:
        hashes = {image.sha256 if (image := self._catalogue.image(path)) else path for path in paths}
        return len(hashes) == 1

    def _drop_unlinked(self, report: Report) -> None:
        if not self._scratch.execute("select 1 from links").fetchone():
            reference = next(self._table.lines())[1][self._position]
            heading = self._table.headings[self._position]
            raise CbidrError(
                f"no row of {self._table.name} names an image: column {heading!r} "
                f"has {reference!r}, and the folder has {next(self._catalogue.images()).file!r}"
            )
        for line, cells in self._table.lines():
            if not self._scratch.execute("select 1 from links where line = ?", [line]).fetchone():
                report.note(Finding.ROW_WITHOUT_IMAGE, f"line {line}: {cells[self._position] or '(no name)'}")
                self._table.drop(line)

    def _mark_masks(self) -> None:
        """What the file column names is a case. An image that only another column names is not."""
        self._scratch.execute("update images set mask = 0 where file in (select file from links)")
        unlisted = "select 1 from images where not mask and file not in (select file from links)"
        if not self._scratch.execute(unlisted).fetchone():
            return
        for name in self._other_names():
            if match := self._catalogue.find(name, mask=True):
                for path in match.paths:
                    if path.casefold().endswith(path_parts(name)[-1].casefold()) and not self.lines(path):
                        self._catalogue.set_mask(path, True)

    def _other_names(self) -> Iterator[str]:
        for position in range(len(self._table.headings)):
            if position != self._position:
                texts = (tally.text for tally in self._table.tallies(position) if "." in tally.text)
                yield from (name for text in texts for name in split(text, NAME_SEPARATORS))

    def lines(self, file: str) -> list[int]:
        return [line for (line,) in self._scratch.execute("select line from links where file = ?", [file])]

    def file(self, line: int) -> str:
        return str(self._scratch.execute("select file from links where line = ?", [line]).fetchone()[0])
