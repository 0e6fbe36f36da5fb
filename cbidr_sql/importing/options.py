"""What the user asks of an import. Columns are named as the user typed them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cbidr_sql.importing.tables.columns import Conventions


@dataclass(frozen=True)
class Options:
    folder: Path
    link: bool = False
    overwrite: bool = False
    preset: str | None = None

    table: Path | None = None
    sheet: str | None = None
    encoding: str | None = None
    conventions: Conventions = field(default_factory=Conventions)
    kinds: Mapping[str, str] = field(default_factory=dict)
    file_column: str | None = None
    file_pattern: re.Pattern[str] | None = None
    listed_only: bool = False

    label: str | None = None
    label_pattern: re.Pattern[str] | None = None
    patient: str | None = None
    patient_pattern: re.Pattern[str] | None = None
    clinical: Sequence[str] = ()
    region: Sequence[str] = ()
    masks: Path | None = None
    concepts: Sequence[str] = ()
    no_concept: Sequence[str] = ()
    vocabulary: Path | None = None

    @property
    def headings(self) -> list[str]:
        named = [self.file_column, self.label, self.patient, *self.clinical, *self.region, *self.concepts, *self.kinds]
        return [name for name in named if name]
