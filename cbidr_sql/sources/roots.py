"""The folders under which this machine's operator lets references be read."""

import os
from pathlib import Path

from cbidr_sql.errors import CbidrError
from cbidr_sql.home import home

ROOTS_VARIABLE = "CBIDR_FILE_ROOTS"


def _list_file() -> Path:
    return home() / "file-roots"


def allowed() -> list[Path]:
    """Those in CBIDR_FILE_ROOTS, and those listed a line each in CBIDR_HOME/file-roots."""
    names = os.environ.get(ROOTS_VARIABLE, "").split(os.pathsep)
    if _list_file().exists():
        names += os.fsdecode(_list_file().read_bytes()).split("\n")
    return [Path(name).expanduser().absolute() for name in names if name.strip()]


def allow(folder: Path) -> None:
    folder = folder.resolve()
    if "\n" in str(folder):
        raise CbidrError(f"cannot link to {folder!r}: its name holds a line break")
    if folder not in allowed():
        home().mkdir(parents=True, exist_ok=True)
        with _list_file().open("ab") as file:
            file.write(b"\n" + os.fsencode(folder))
