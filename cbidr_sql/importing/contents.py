"""The values that come from a file's bytes: the image or its frames, its header, and its mask."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from io import BytesIO
from typing import Any

from psycopg.types.json import Jsonb

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.frames import split_frames
from cbidr_sql.images.headers import Header, read_header
from cbidr_sql.importing.catalogue import Image
from cbidr_sql.importing.folders import Folder
from cbidr_sql.importing.regions import Mask

HEADER_COLUMNS = {
    "patient": "text",
    "study": "text",
    "series": "text",
    "slice_position": "double precision",
    "modality": "text",
    "age": "double precision",
    "sex": "text",
    "tags": "jsonb",
}
VOLUME_COLUMNS = ("series", "slice_position")


class Frames:
    """Reads a file only when asked, and holds one frame at a time. Ask for frames in order."""

    def __init__(self, folder: Folder, image: Image, stack: ExitStack) -> None:
        self._folder, self._image, self._stack = folder, image, stack
        self._pieces: Iterator[bytes] | None = None
        self._number, self._piece = 0, b""

    def read(self, frame: int | None) -> bytes:
        if self._pieces is None:
            file = self._stack.enter_context(self._folder.open(self._image.file))
            self._pieces = split_frames(file) if self._image.frames > 1 else iter([file.read()])
        while self._number < min(frame or 1, self._image.frames):
            self._piece = next(self._pieces)
            self._number += 1
        return self._piece


class Contents:
    def __init__(
        self, folder: Folder, image: Image, header_columns: Collection[str], stack: ExitStack, *, link: bool
    ) -> None:
        self._folder, self._image, self._header_columns = folder, image, header_columns
        self._stack, self._link = stack, link
        self._frames = Frames(folder, image, stack)
        self._masks: dict[str, Frames] = {}

    def values(self, frame: int | None) -> dict[str, Any]:
        image = self._image
        content = str(self._folder.path / image.file) if self._link else self._frames.read(frame)
        values = {"image": content, "sha256": image.sha256} | dict.fromkeys(self._header_columns)
        if self._header_columns and not image.problem:
            header = self._header(frame)
            values |= {name: getattr(header, name) for name in self._header_columns}
            if "tags" in self._header_columns:
                values["tags"] = Jsonb(header.tags) if header.tags else None
            if "series" in self._header_columns and frame:
                values["series"] = header.series or image.file
        return values

    def _header(self, frame: int | None) -> Header:
        """A frame has a position of its own, also in a linked file."""
        if self._link and frame is None:
            with self._folder.open(self._image.file) as file:
                return read_header(file)
        return read_header(BytesIO(self._frames.read(frame)))

    def mask(self, mask: Mask, frame: int | None) -> bytes:
        """A mask of one frame serves every frame of the image."""
        file, frames = mask.image.file, mask.image.frames
        if frames not in (1, self._image.frames):
            raise MaskMisfitError(f"its mask {file} has {frames} frames, and it has {self._image.frames}")
        if file not in self._masks:
            self._masks[file] = Frames(mask.catalogue.folder, mask.image, self._stack)
        try:
            return self._masks[file].read(frame)
        except ImageError as error:
            raise MaskMisfitError(f"its mask {file} is broken: {error}") from error


class MaskMisfitError(Exception):
    """The image may be sound, so it is not stored as a broken one."""
