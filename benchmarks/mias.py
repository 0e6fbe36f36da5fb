"""The accuracy figures of docs/mammograms.md, from a folder with all of mini-MIAS and its Info.txt."""

import subprocess
import sys
from io import BytesIO
from pathlib import Path

import click
from PIL import Image, ImageOps
from psycopg.rows import dict_row

from cbidr_sql.cli.common import print_rows
from cbidr_sql.client import Client
from cbidr_sql.images.decoding import decode
from extractor_worker.extractors.mammogram.preparation import prepare

HALF = "case patient::int % 2 when 1 then 'development' else 'test' end"

FOUND = f"""
    with films as (
        select {HALF} as half, lesions::circle[] as truths, severity, cbidr.lesion('mias', id) as found from mias
    ), judged as (
        select *, truths <> '{{}}' as located,
               exists (select from unnest(truths) t where found @> center(t)) as holds,
               exists (select from unnest(truths) t where found @> center(t) and t @> center(found)) as on_it
        from films
    )
    select coalesce(half, 'all') as half, count(*) filter (where located) as located,
           count(*) filter (where holds) as holds_the_centre, count(*) filter (where on_it) as on_the_lesion,
           percentile_disc(0.5) within group (order by radius(found)) as median_radius,
           count(*) filter (where severity = 'normal') as normal,
           count(found) filter (where severity = 'normal') as normal_with_a_circle
    from judged group by rollup (half) order by 1"""


def show(client: Client, title: str, query: str) -> None:
    print(f"\n{title}")
    print_rows(client.connection.cursor(row_factory=dict_row).execute(query).fetchall(), "table")


def sides(client: Client) -> None:
    """Odd numbers are right breasts. The mirrored copy goes in as an upload."""
    films = client.connection.execute("select id, refnum, image from mias order by id", binary=True).fetchall()
    wrong_side, not_first = [], []
    for id, name, image in films:
        if prepare(decode(image)).mirrored != bool(int(name[3:]) % 2):
            wrong_side.append(name)
        ImageOps.mirror(Image.open(BytesIO(image))).save(mirrored := BytesIO(), "PPM")
        if client.search("mias", like_upload=client.upload("mias", mirrored.getvalue()), k=1)[0].id != id:
            not_first.append(name)
    print(f"\nOf {len(films)} films, wrong side: {wrong_side}; not first for their mirrored copy: {not_first}")


def lesions(client: Client) -> None:
    for preset in ("mammogram-paper", "mammogram"):
        client.apply_preset("mias", preset)
        client.wait("mias")
        show(client, f"Lesions found under the preset {preset}", FOUND)


PARTS = {"sides": sides, "lesions": lesions}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--part", "parts", type=click.Choice(list(PARTS)), multiple=True, default=list(PARTS))
def main(folder: Path, parts: tuple[str, ...]) -> None:
    """Makes or updates the collection `mias` in the database that cbidr uses."""
    subprocess.run([sys.executable, "-m", "cbidr_sql", "import", "mias", folder, "--preset", "mammogram"], check=True)
    with Client.open() as client:
        for part in parts:
            PARTS[part](client)


if __name__ == "__main__":
    main()
