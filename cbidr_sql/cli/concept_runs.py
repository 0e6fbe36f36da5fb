"""`cbidr concepts` for a folder."""

import base64
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import psycopg

from cbidr_sql.cli.common import print_rows
from cbidr_sql.cli.names import collection_named
from cbidr_sql.cli.progress import progress_bar
from cbidr_sql.cli.query import note, read_source
from cbidr_sql.client import Client, Tag
from cbidr_sql.errors import CbidrError, one_line
from cbidr_sql.images.errors import NotAnImage
from cbidr_sql.images.headers import HEAD_BYTES, recognise
from cbidr_sql.importing.catalogue import EXTENSION, stem_of
from cbidr_sql.importing.folders import Directory
from cbidr_sql.importing.report import Finding, Report

MAX_RUN_TAGS = 100  # ImageCLEF refuses a run with more for an image
UPLOADS_AHEAD = 8  # the worker describes them while earlier ones are tagged
UPLOAD_SECONDS = 600
ENDS_A_FIELD = re.compile(r"[|\x00-\x1f\x7f-\x9f\u2028\u2029]")  # or would steer a terminal
OF_ONE_IMAGE = ("like_id", "like_upload", "like_vector", "frame", "region", "relevant", "irrelevant", "sheet")


def tag_folder(client: Client, output_format: str, given: dict[str, Any]) -> None:
    for key in OF_ONE_IMAGE:
        if given.pop(key) is not None:
            raise click.UsageError(f"--{key.removeprefix('like_')} does not go with a folder")
    folder, table = given.pop("file"), collection_named(client, given.pop("name"))["collection"]
    failed: list[str] = []

    def fail(cause: str) -> None:
        failed.append(cause)
        note(cause)

    listing = Report(lambda finding, item: fail(item) if finding is Finding.UNREADABLE else None)
    files = sorted(name for name, _ in Directory(folder).files(listing))
    found: dict[str, list[Tag]] = {}
    for file, upload in _uploads(client, table, folder, files, fail):
        try:
            client.wait(table, upload, timeout=UPLOAD_SECONDS)
            found[file] = client.concepts(table, like_upload=upload, **given)
        except (psycopg.errors.DataException, psycopg.errors.ObjectNotInPrerequisiteState) as error:
            if not str(error).startswith(f"upload {upload} "):  # else the fault is this image's
                raise
            fail(f"{file}: {one_line(error)}")
    if not found:
        raise CbidrError(f"{folder} holds no image that could be tagged")

    if output_format == "table":
        for line in run_lines(found, fail):
            click.echo(line)
    else:
        rows = [
            {"file": file, "concepts": [t.concept for t in own], "scores": [t.score for t in own]}
            for file, own in found.items()
        ]
        print_rows(rows, output_format)
    if seen := sum(own[0].trained_on for own in found.values() if own):
        note(f"a model was trained on {seen:,} of these images, so their own concepts weigh in.")
    if failed:
        raise CbidrError(f"{len(failed):,} files could not be tagged, and are left out")


def _uploads(
    client: Client, table: str, folder: Path, files: Sequence[str], fail: Callable[[str], None]
) -> Iterator[tuple[str, int]]:
    """Each image's upload. Files that are no images are passed over."""
    ahead: deque[tuple[str, int]] = deque()
    with progress_bar() as bar:
        for file in bar.track(files, description="Tagging"):
            try:
                with (folder / file).open("rb") as stream:
                    known = recognise(stream.read(HEAD_BYTES))
                if not known and not EXTENSION.search(file):
                    continue
                image = read_source(folder / file, None, None).image
            except (CbidrError, OSError) as error:
                # A DICOM report is no image, but a .png that is none is broken.
                if not (isinstance(error.__cause__, NotAnImage) and known):
                    fail(one_line(error))
                continue
            assert isinstance(image, bytes)
            ahead.append((file, client.submit(table, "upload", {"image": base64.b64encode(image).decode()})))
            if len(ahead) > UPLOADS_AHEAD:
                yield ahead.popleft()
        yield from ahead


def run_lines(found: Mapping[str, Sequence[Tag]], fail: Callable[[str], None]) -> Iterator[str]:
    """An image goes by its name without the ending or, where several share that, by its path."""
    names = {file: stem_of(file.rpartition("/")[2]) for file in found}
    counts = Counter(names.values())
    if crowded := sum(len(tags) > MAX_RUN_TAGS for tags in found.values()):
        note(f"a run holds {MAX_RUN_TAGS} tags for an image, so {crowded:,} images keep only their best.")
    for file, tags in found.items():
        name = names[file] if counts[names[file]] == 1 else file
        concepts = [tag.concept for tag in tags[:MAX_RUN_TAGS]]
        unfit = [part for part in (name, *concepts) if ENDS_A_FIELD.search(part)] + [c for c in concepts if ";" in c]
        if unfit:
            fail(f"{file}: the run format cannot hold {unfit[0]!r}; use --format csv or json")
        else:
            yield f"{name}|{';'.join(concepts)}"
