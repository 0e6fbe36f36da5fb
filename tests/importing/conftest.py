import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from psycopg.rows import dict_row

from cbidr_sql.importing.loading import load
from cbidr_sql.importing.options import Options


@pytest.fixture
def draw():
    """The bytes of an image file with a frame of noise for each name."""

    def draw(*names, format="PNG"):
        noise = (np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (16, 16)) for name in names)
        first, *rest = (Image.fromarray(pixels.astype(np.uint8)) for pixels in noise)
        first.save(file := BytesIO(), format, save_all=bool(rest), append_images=rest)
        return file.getvalue()

    return draw


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def put(folder, draw):
    """Writes files into the folder: images, unless `content` is given."""

    def put(*names, content=None):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(draw(name) if content is None else content)

    return put


@pytest.fixture
def run(client, folder, tmp_path):
    """Loads the folder into `cases`, with the CSV text as its table."""

    def run(csv=None, name="cases", stage=lambda *_: lambda: None, **options):
        if csv is not None:
            options["table"] = tmp_path / "table.csv"
            options["table"].write_text(csv, encoding="utf-8")
        return load(client, name, Options(**{"folder": folder} | options), stage=stage)

    return run


@pytest.fixture
def rows(client):
    def rows(columns, name="cases"):
        query = f"select {columns} from {name} order by id"
        if columns == "*":
            return client.connection.cursor(row_factory=dict_row).execute(query).fetchall()
        return [row if len(row) > 1 else row[0] for row in client.connection.execute(query)]

    return rows
