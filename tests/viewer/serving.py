"""Running the real `cbidr serve`, and the collections that it serves in these tests."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

from cbidr_sql import drawn_cases
from cbidr_sql.client import Client
from tests.images.samples import dicom, pillow
from tests.support.pictures import png

FINDINGS = list(drawn_cases.FINDINGS)
MARKUP = '<img src=x onerror="document.title=1">'
ODD_NAME = '"100% odd/<b>name\'s"'
BIG_KEY = 2**53 + 1


@dataclass
class Viewer:
    link: str
    pid: int
    log: Path

    @property
    def origin(self):
        return self.link.partition("/#")[0].rstrip("/")

    def api(self, token=None, **options):
        token = self.link.partition("token=")[2] if token is None else token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=f"{self.origin}/api", headers=headers, timeout=90, trust_env=False, **options)


@contextmanager
def serving(url, folder, *options):
    command = [sys.executable, "-m", "cbidr_sql", "serve", f"--database={url}", *map(str, options)]
    environment = os.environ | {"CBIDR_HOME": str(folder), "CBIDR_FILE_ROOTS": str(folder)}
    log = folder / "viewer.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, log.read_text()
            yield Viewer(line.split()[-1], process.pid, log)
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ct_slice(number, **attributes):
    """Air on the left, and on the right a tissue of ten times `number` Hounsfield units."""
    stored = np.full((64, 64), 24, np.uint16)
    stored[:, 32:] = 1024 + 10 * number
    scale = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}
    return dicom(stored, Modality="CT", **scale | attributes)


def create_collections(db):
    """`cases` has drawn images, of which 30 is broken. `scans` has three series, stored against their order."""
    client = Client(db)
    db.execute(
        "create table cases (id int primary key, file text, image bytea, patient text, finding text, "
        "age int, smoker bool, signs text[], tags text[], remark text)"
    )
    for n in range(1, 31):
        smoker, signs = [True, False, True, None][n % 4], [["pain"], ["pain", "lump"], [], None, ["lump"]][n % 5]
        db.execute(
            "insert into cases values (%s, %s, %b, %s, %s, %s, %s, %s, %s, '=1+1')",
            [n, f"{n}.png", png(n)[: 200 if n == 30 else None], f"p{n // 2}", FINDINGS[n % 3], 30 + n, smoker, signs,
             [f"C{n % 3}"]],
        )  # fmt: skip
    client.attach(
        "cases", clinical=["age", "smoker", "signs"], label="finding", patient="patient", concepts="tags",
        descriptors=["histogram"], coding={"age": {"edges": [40, 50]}},
    )  # fmt: skip
    client.set_vocabulary("cases", [{"concept": f"C{n}", "name": f"sign of {name}"} for n, name in enumerate(FINDINGS)])

    db.execute(
        "create table scans (id int primary key, image bytea, series text, slice_position float8, age int, sex text)"
    )
    for n in range(12):
        row = [n, ct_slice(n), f"s{n // 4}", -n, 50 + n // 4, ["female", "male"][n // 4 % 2]]
        db.execute("insert into scans values (%s, %b, %s, %s, %s, %s)", row)
    client.attach("scans", clinical=["age", "sex"], series="series", descriptors=["histogram"])

    db.execute(f"create table {ODD_NAME} (id int8 primary key, file text, image bytea, mask bytea, label text)")
    mask = np.zeros((256, 256), np.uint8)
    mask[20:60, 100:180] = 255
    for n in range(3):
        row = [BIG_KEY + n, MARKUP, png(n), pillow(mask), MARKUP]
        db.execute(f"insert into {ODD_NAME.replace('%', '%%')} values (%s, %s, %b, %b, %s)", row)
    client.attach(ODD_NAME, image="image", region="mask", label="label", clinical=["file"], descriptors=["histogram"])
