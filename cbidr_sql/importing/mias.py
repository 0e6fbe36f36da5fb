"""What import does for mini-MIAS unasked: it finds Info.txt, and knows the roles of its columns."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.catalogue import Image
from cbidr_sql.importing.folders import READ_ERRORS, open_folder
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.formats import Source
from cbidr_sql.importing.tables.mias import INFO, NAME, SIDE

_FILE = "Info.txt"
_MAX_BYTES = 1 << 20


def find_info(path: Path, stack: ExitStack, report: Report) -> Path | None:
    """MIAS's Info.txt in or beside a folder or zip that holds MIAS's images."""
    with open_folder(path) as folder:
        has_images, inside = False, []
        for name, size in folder.files(Report()):
            stem = name.rpartition("/")[2].lower()
            has_images |= bool(NAME.fullmatch(stem.partition(".")[0]))
            if stem == _FILE.lower() and size <= _MAX_BYTES:
                inside.append(name)
        if not has_images:
            return None
        copy = Path(stack.enter_context(TemporaryDirectory())) / _FILE  # a zip's member has no path
        for name in sorted(inside):
            with suppress(*READ_ERRORS), folder.open(name) as file:
                copy.write_bytes(file.read())
                if _is_info(copy):
                    report.note(Finding.FOUND_TABLE, str(folder.path / name))
                    return copy
    for beside in (folder.path.parent / _FILE, folder.path.parent / _FILE.lower()):
        if beside.is_file() and _is_info(beside):
            report.note(Finding.FOUND_TABLE, str(beside))
            return beside
    return None


def _is_info(path: Path) -> bool:
    try:
        return Source(path).layout is INFO
    except CbidrError:  # nobody named this file, so it may be anything
        return False


def with_defaults(options: Options, attached: Mapping[str, Any]) -> Options:
    """The lesions are no region unless asked for: they are the truth that a lesion finder is measured against."""
    has_label = options.label_pattern or attached.get("label")
    has_patient = options.patient_pattern or attached.get("patient")
    return replace(
        options,
        file_column=options.file_column or "refnum",
        label=options.label or (None if has_label else "severity"),
        patient=options.patient or (None if has_patient else "patient"),
        kinds={"lesion": "text", "lesions": "set", **options.kinds},
    )


def check_sizes(images: Iterable[Image], options: Options, report: Report) -> None:
    """Whether another size was scaled or cropped from MIAS's cannot be told."""
    if odd := next((image for image in images if image.shape not in ("", f"{SIDE} x {SIDE}")), None):
        problem = f"{odd.file} is {odd.shape} pixels, and the lesions of {_FILE} are placed on {SIDE} x {SIDE}"
        if options.region:
            raise CbidrError(f"{problem}; import MIAS's own images, or leave out --region")
        report.warnings.append(f"{problem}.")
