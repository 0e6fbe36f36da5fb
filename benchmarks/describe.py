"""Times insert-to-searchable beside an eager PyTorch DataLoader script, and watches the worker's memory."""

import io
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import psycopg
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms

from benchmarks import crops
from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND

NETWORKS = ("mobilenetv2", "densenet121", "resnet50")
USUAL = (32, 2)  # batch size and loader processes
TRIED = [USUAL, (8, 2), (4, 2), (1, 2), (8, 0), (4, 0), (1, 0)]
ROUNDS = 3
Vectors = NDArray[np.float32]


class Files(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.prepare = transforms.Compose(
            [
                transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        image: Image.Image = Image.open(self.files[index])
        if image.mode == "RGBA":  # cbidr, like a viewer, does not show what lies under transparent pixels
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
        tensor: torch.Tensor = self.prepare(image.convert("RGB"))
        return tensor


def script(network: torch.nn.Module, files: list[Path], batch: int, loaders: int) -> tuple[float, Vectors]:
    """Images a second, and the vectors. They stay in memory: the script stores and indexes nothing."""
    started = time.perf_counter()
    with torch.inference_mode():
        loader = torch.utils.data.DataLoader(Files(files), batch, num_workers=loaders)
        vectors = torch.nn.functional.normalize(torch.cat([network(images) for images in loader]))
    return len(files) / (time.perf_counter() - started), vectors.numpy()


def insert(client: Client, images: Iterator[bytes]) -> None:
    with client.connection.cursor().copy("copy cases (image) from stdin (format binary)") as copy:
        for image in images:
            copy.write_row([image])


def engine(client: Client, descriptor: str, files: list[Path]) -> tuple[float, Vectors]:
    client.connection.execute("truncate cases")
    client.wait("cases")
    started = time.perf_counter()
    insert(client, (file.read_bytes() for file in files))
    client.wait("cases")
    rate = len(files) / (time.perf_counter() - started)
    rows = client.connection.execute(f"select {descriptor}::real[] from cbidr.cases_descriptors order by id")
    return rate, np.array([vector for (vector,) in rows], np.float32)


@contextmanager
def collection(connection: psycopg.Connection[Any], url: str, descriptor: str) -> Iterator[psutil.Process]:
    """An empty attached table, and a worker for it."""
    connection.execute("create table cases (id bigserial primary key, image bytea)")
    Client(connection).attach("cases", descriptors=[descriptor])
    with subprocess.Popen([*WORKER_COMMAND, f"--database={url}"], stderr=subprocess.DEVNULL) as worker:
        try:
            yield psutil.Process(worker.pid)
        finally:
            worker.terminate()
    Client(connection).detach("cases")
    connection.execute("drop table cases")


def compare(client: Client, descriptor: str, files: list[Path]) -> None:
    """Both sides have loaded their network. The script's best settings are found first, on a part of the files."""
    query = "select options->>'weights' from cbidr_engine.extractors where name = %s"
    weights = client.connection.execute(query, [descriptor]).fetchall()[0][0]
    network = timm.create_model(weights, pretrained=True, num_classes=0).eval()
    engine(client, descriptor, files[:64])
    best = max(TRIED, key=lambda settings: script(network, files[:96], *settings)[0])
    rates = []
    for _ in range(ROUNDS):
        (ours, vectors), (usual, expected) = engine(client, descriptor, files), script(network, files, *USUAL)
        rates.append((ours, usual, script(network, files, *best)[0]))
        if (error := np.abs(vectors - expected).max()) > 1e-4:
            raise click.ClickException(f"{descriptor}: the vectors differ by {error}")
    ours, usual, tuned = np.median(rates, axis=0)
    print(
        f"{descriptor:12} cbidr {ours:5.1f}/s; script at batch 32: {usual:5.1f}/s ({ours / usual:.2f}x); "
        f"at its best, batch {best[0]} with {best[1]} loaders: {tuned:5.1f}/s ({ours / tuned:.2f}x); error {error:.0e}"
    )


def watch_memory(client: Client, worker: psutil.Process, films: list[Path], count: int) -> None:
    def encoded(crop: Image.Image) -> bytes:
        crop.save(buffer := io.BytesIO(), "PNG", compress_level=1)
        return buffer.getvalue()

    insert(client, map(encoded, crops.crops(films, count, seed=3)))
    samples = []
    while client.connection.execute("select busy from cbidr.collections c, cbidr_engine.backlog("
                                    "(cbidr_engine.collection_of(c.collection)).id)").fetchall()[0][0]:  # fmt: skip
        with suppress(psutil.NoSuchProcess):
            resident = sum(process.memory_info().rss for process in [worker, *worker.children()])
            samples.append((client.status("cases")[0]["described"], resident >> 20))
        time.sleep(1)
    for fifth in range(5):
        part = [mib for done, mib in samples if fifth * count / 5 < done <= (fifth + 1) * count / 5]
        print(f"up to {(fifth + 1) * count // 5:6,} images: median {np.median(part):4.0f} MiB, peak {max(part)} MiB")


@click.command()
@folder_options
@click.option("--network", "networks", type=click.Choice(NETWORKS), multiple=True, default=NETWORKS)
@click.option("--memory", type=int, metavar="IMAGES", help="Watch the worker's memory over this many images instead.")
def main(data: Path, work: Path, networks: tuple[str, ...], memory: int | None) -> None:
    with database(work) as (connection, url):
        for descriptor in networks[: 1 if memory else None]:
            with collection(connection, url, descriptor) as worker:
                if memory:
                    watch_memory(Client(connection), worker, sorted((data / "mammograms/images").iterdir()), memory)
                else:
                    compare(Client(connection), descriptor, sorted((data / "breast-ultrasound/images").iterdir()))


if __name__ == "__main__":
    main()
