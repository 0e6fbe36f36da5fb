"""A real Orthanc that serves only loopback, with DICOMweb and its index in PostgreSQL. The benchmark uses it too."""

import io
import json
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psycopg
from PIL import Image
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import SecondaryCaptureImageStorage

PROGRAM = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
PLUGINS = [Path(f"/usr/share/orthanc/plugins/libOrthanc{name}.so") for name in ("PostgreSQLIndex", "DicomWeb")]
INSTALLED = PROGRAM is not None and all(plugin.exists() for plugin in PLUGINS)
USER, PASSWORD = "cbidr", "s3cret 'of\" the/PACS"


class Orthanc:
    def __init__(self, url: str, index_url: str) -> None:
        self.url = url
        self.index_url = index_url
        self.http = httpx.Client(base_url=url, auth=(USER, PASSWORD), trust_env=False, timeout=60)

    def store(self, file: bytes) -> str:
        """Returns Orthanc's own id of the instance."""
        return str(self.ask("POST", "/instances", content=file)["ID"])

    def delete(self, instance: str) -> None:
        self.ask("DELETE", f"/instances/{instance}")

    def empty(self) -> None:
        for patient in self.ask("GET", "/patients"):
            self.ask("DELETE", f"/patients/{patient}")

    def ask(self, method: str, path: str, **options: Any) -> Any:
        return self.http.request(method, path, **options).raise_for_status().json()


@contextmanager
def running(folder: Path, server_url: str, database: str) -> Iterator[Orthanc]:
    """Its files go in `folder`, and its index in a new database of this name."""
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"drop database if exists {database} with (force)")
        admin.execute(f"create database {database}")
        admin.execute(f"alter database {database} set synchronous_commit = off")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = conninfo_to_dict(server_url)
    settings = {
        "HttpPort": port,
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": {USER: PASSWORD},
        "OverwriteInstances": True,
        "StorageDirectory": str(folder / "storage"),
        "SyncStorageArea": False,
        "Plugins": list(map(str, PLUGINS)),
        "PostgreSQL": {
            "EnableIndex": True,
            "Lock": False,
            "Host": server["host"],
            "Port": int(str(server["port"])),
            "Username": server["user"],
            "Database": database,
        },
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    orthanc = Orthanc(f"http://127.0.0.1:{port}", make_conninfo(server_url, dbname=database))
    with (
        (folder / "orthanc.log").open("wb") as log,
        subprocess.Popen([str(PROGRAM), folder / "orthanc.json"], stdout=log, stderr=log) as process,
    ):
        try:
            while not _answers(orthanc):
                if process.poll() is not None:
                    raise RuntimeError((folder / "orthanc.log").read_text())
                time.sleep(0.05)
            yield orthanc
        finally:
            orthanc.http.close()
            process.kill()


def _answers(orthanc: Orthanc) -> bool:
    with suppress(httpx.TransportError):
        return bool(orthanc.ask("GET", "/system"))
    return False


def instance(picture: Path, study: int, number: int, **tags: Any) -> bytes:
    """A grey picture as a DICOM file. `uid(study, number)` is its SOP Instance UID."""
    pixels = np.asarray(Image.open(picture).convert("L"))
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8, generate_instance_uid=False)
    dataset.update(
        {
            "SOPClassUID": SecondaryCaptureImageStorage,
            "StudyInstanceUID": uid(study),
            "SeriesInstanceUID": uid(study, 0, 0),
            "SOPInstanceUID": uid(study, number),
            "PatientID": f"patient {study}",
            "StudyDate": "20200304",
            "Modality": "CR",
        }
        | tags
    )
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def uid(*numbers: int) -> str:
    return ".".join(map(str, ["2.25.7", *numbers]))
