"""The accuracy figures of docs/mammograms.md, from a folder with all of mini-MIAS and its Info.txt."""

import subprocess
import sys
from io import BytesIO
from pathlib import Path
from typing import Any

import click
from PIL import Image, ImageOps
from psycopg.rows import dict_row

from cbidr_sql.cli.common import print_rows
from cbidr_sql.client import Client
from cbidr_sql.images.decoding import decode
from extractor_worker.extractors.mammogram.preparation import prepare

HALF = "case patient::int % 2 when 1 then 'development' else 'test' end"

HEADLINE = "tissue and abnormality"
READINGS = {HEADLINE: "tissue || (severity = 'normal')", "tissue": "tissue", "severity": "severity"}
FAMILIES = ["mammogram_glcm", "mammogram_tamura", "mammogram_hu", "mammogram_histogram"]
PAPER = ["mammogram_content_dsihe", "mammogram_location_otsu"]
NETWORKS = ["cnn", "sae", "dbn"]
FIXED = {
    "the paper's 60/40": {PAPER[0]: 0.6, PAPER[1]: 0.4},
    "the paper's best": {PAPER[0]: 0.24, PAPER[1]: 0.16, "dbn": 0.6},
    "the preset with dbn at 60%": {"mammogram_content": 0.24, "mammogram_location": 0.16, "dbn": 0.6},
}
FIGURES = {"P@10": "precision_at_10", "P": "normalised_precision", "R": "normalised_recall", "F": "normalised_f"}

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


def retrieval(client: Client) -> None:
    """One half asks, and the other is searched. Networks and weights are learned from that other half alone."""
    client.connection.execute("alter table mias add if not exists kind text, add if not exists side text")
    client.connection.execute(f"update mias set kind = {READINGS[HEADLINE]}")
    client.attach("mias", label="kind", patient="patient")
    for name in [*FAMILIES, *PAPER, "mobilenetv2"]:
        client.add_descriptor("mias", name)
    for method in NETWORKS:
        client.train("mias", method)

    for reading, half in [(HEADLINE, "development"), *((reading, "test") for reading in READINGS)]:
        side = f"case {HALF} when '{half}' then 'test' else 'train' end"
        client.connection.execute(f"update mias set kind = {READINGS[reading]}, side = {side}")
        print(f"\nRelevant by {reading}; the {half} half asks", flush=True)
        singles = ["mammogram_content", "mammogram_location", "mobilenetv2", "dbn"]
        if reading == HEADLINE:
            _evaluate(client, "mias", "the preset")  # and every untrained descriptor
            singles = NETWORKS
        _evaluate(client, "mias", "tuned fusion", tune=True, descriptors=singles)
        # tune leaves configured criteria as they are, and naming a descriptor spares evaluating all again.
        for title, weights in FIXED.items() if reading == HEADLINE else [*FIXED.items()][-1:]:
            criteria = [{"descriptor": name, "weight": weight} for name, weight in weights.items()]
            client.configure("mias", {"criteria": criteria})
            _evaluate(client, "mias", title, tune=True, descriptors=["mammogram_hu"])
        client.configure("mias", {"criteria": None})
        _random_order(client)


def _random_order(client: Client) -> None:
    client.connection.execute("select setseed(0)")
    client.connection.execute(
        "create table mias_random as select id, patient, kind, side, array[random(), random()]::vector(2) as random "
        "from (select * from mias order by id) as films; alter table mias_random add primary key (id)"
    )
    client.attach("mias_random", embedding="random", label="kind", patient="patient")
    _evaluate(client, "mias_random", "")
    client.detach("mias_random")
    client.connection.execute("drop table mias_random")


def _evaluate(client: Client, collection: str, fusion: str, **options: Any) -> None:
    for variant in client.evaluate(collection, split_column="side", auto=False, **options)["variants"]:
        name = fusion if variant["variant"] in ("tune", "fusion") else variant["variant"]
        figures = "  ".join(f"{short} {variant[key]:.3f}" for short, key in FIGURES.items())
        low, high = variant["intervals"]["normalised_f"]
        weights = {c["descriptor"]: c["weight"] for c in variant["chosen"][0].get("criteria", [])}
        print(f"{name:28} {figures} ({low:.3f} to {high:.3f})  {weights or ''}", flush=True)
        if sweep := variant["fusion_sweep"]:
            print(f"  F as {sweep[0]['criterion']} goes from 0 to 1:", *(f"{x['normalised_f']:.3f}" for x in sweep))


PARTS = {"sides": sides, "lesions": lesions, "retrieval": retrieval}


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
