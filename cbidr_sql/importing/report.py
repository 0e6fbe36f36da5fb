"""What an import has to tell: counts, and everything that it set aside or doubts."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

MAX_LISTED = 1000


class Finding(Enum):
    NOT_AN_IMAGE = "files that are not images, left out"
    UNREADABLE = "files that could not be stored"
    BROKEN = "broken images"
    NOT_DESCRIBED = "images that could not be described (see cbidr.failures)"
    MASK = "masks, and images that only another column names, left out"
    FOUND_TABLE = "tables found with the images, and read"
    ABOVE_HEADER = "lines above the table's header, left out"
    ROW_WITHOUT_IMAGE = "rows without an image, left out"
    IMAGE_WITHOUT_ROW = "images without a row"
    REPEATED_ROW = "rows that repeat another, imported once"
    SEVERAL_ROWS = "images with several rows, imported once for each"
    MISSING_MASK = "masks that were not found, so the whole image is used"
    PATTERN_MISS = "files that a pattern does not match"
    MERGED_SPELLING = "spellings taken as the same"
    SLOW_LINK = "linked volumes that are unpacked anew for each slice (faster as .nii, or without --link)"
    GONE = "files in the collection but not in the folder, kept"


@dataclass
class Report:
    on_finding: Callable[[Finding, str], None] | None = None
    rows: Counter[str] = field(default_factory=Counter)  # added, updated, unchanged, removed
    counts: Counter[Finding] = field(default_factory=Counter)
    listed: dict[Finding, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def note(self, finding: Finding, item: str) -> None:
        item = item.encode(errors="replace").decode()  # a file name may not be valid Unicode
        self.counts[finding] += 1
        if self.counts[finding] <= MAX_LISTED:
            self.listed.setdefault(finding, []).append(item)
        if self.on_finding:
            self.on_finding(finding, item)
