"""The regions that a table gives: shapes, or the names of masks."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cbidr_sql.errors import CbidrError
from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.regions import parse_shape
from cbidr_sql.importing.catalogue import Catalogue, Image, path_parts
from cbidr_sql.importing.matching import NAME_SEPARATORS, Matches
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.categories import DASHES, NO_QUANTITY, UNKNOWN, split
from cbidr_sql.importing.tables.table import Table
from cbidr_sql.importing.tables.text import fold

_SAMPLE = 20  # rows whose masks are looked for, to find the folder that has them


class Mask(NamedTuple):
    catalogue: Catalogue
    image: Image


Region = str | Mask | None


class Regions:
    def __init__(
        self,
        table: Table,
        positions: Sequence[int],
        matches: Matches,
        catalogue: Catalogue,
        options: Options,
        scan: Callable[[Path], Catalogue],
    ) -> None:
        self._table, self._positions, self._images = table, positions, catalogue
        self._unknown = UNKNOWN | DASHES | NO_QUANTITY | set(map(fold, options.conventions.unknown))
        texts = ((line, text) for line, cells in table.lines() if (text := self._text(cells)))
        sample = list(islice(texts, _SAMPLE))
        if not sample:
            raise CbidrError(f"the --region column of {table.name} is empty")
        self._masks: Catalogue | None = None
        if len(positions) > 1 or any(_is_shape(text) for _, text in sample):
            for line, cells in table.lines():  # a bad shape stops the import before it writes anything
                self._shape(line, self._text(cells))
            return
        names = [(name, matches.file(line)) for line, text in sample for name in split(text, NAME_SEPARATORS)]
        if options.masks:
            self._masks = scan(options.masks)
        elif any(catalogue.find(name, mask=True, other_than=file) for name, file in names):
            self._masks = catalogue
            self._mark_masks(matches)
        else:
            self._masks = scan(_find_mask_folder([name for name, _ in names], catalogue.folder.path, options))

    @property
    def are_masks(self) -> bool:
        return self._masks is not None

    def of(self, line: int, cells: list[str], file: str, report: Report) -> list[Region]:
        """One region, or one for each mask that the cell names."""
        text = self._text(cells)
        if self._masks is None or not text:
            return [self._shape(line, text)]
        return [*self._find_masks(self._masks, line, text, file, report)] or [None]

    def _text(self, cells: list[str]) -> str:
        texts = [cells[position] for position in self._positions]
        if all(fold(text) in self._unknown for text in texts):
            return ""
        # A column of one coordinate may have a decimal comma. A gap must not turn a box into a circle.
        return texts[0] if len(texts) == 1 else " ".join(text.replace(",", ".") or "?" for text in texts)

    def _shape(self, line: int, text: str) -> str | None:
        try:
            return parse_shape(text)[1] if text else None
        except ImageError as error:
            raise CbidrError(f"{self._table.name}, line {line}: {error}") from error

    def _find_masks(self, masks: Catalogue, line: int, text: str, file: str, report: Report) -> list[Mask]:
        own = file if masks is self._images else None
        found = []
        for name in [text] if masks.find(text, other_than=own) else split(text, NAME_SEPARATORS):
            match = masks.find(name, mask=True, other_than=own)
            if match and len(match.paths) > 1:  # each case's folder may have its own mask.png
                match = masks.find(f"{file.rpartition('/')[0]}/{name}", mask=True, other_than=own)
            if match and len(match.paths) == 1 and (image := masks.image(match.paths[0])):
                found.append(Mask(masks, image))
            else:
                report.note(Finding.MISSING_MASK, f"line {line}: {name}")
        return found

    def _mark_masks(self, matches: Matches) -> None:
        for line, cells in self._table.lines():
            for mask in self._find_masks(self._images, line, self._text(cells), matches.file(line), Report()):
                if not matches.lines(mask.image.file):
                    self._images.set_mask(mask.image.file, True)


def _is_shape(text: str) -> bool:
    try:
        return bool(parse_shape(text))
    except ImageError:
        return False


def _find_mask_folder(names: list[str], images: Path, options: Options) -> Path:
    """The one folder beside the images or the table that has these masks."""

    def has_masks(folder: Path) -> bool:
        try:
            return any((folder / part).is_file() for name in names for part in path_parts(name)[-1:])
        except OSError:
            return False

    parents = {images.parent, (options.table or images).resolve().parent}
    neighbours = {folder.resolve() for parent in parents for folder in parent.iterdir()} - {images}
    found = sorted(filter(has_masks, neighbours))
    if len(found) != 1:
        place = f"in both {found[0]} and {found[1]}" if found else "neither a shape nor a mask near the images"
        raise CbidrError(f"the region {names[0]!r} is {place}; give the folder of the masks with --masks")
    return found[0]
