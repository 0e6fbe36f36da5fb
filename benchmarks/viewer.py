"""Times the viewer in Chromium: a move of the weight slider, and a dropped image, each until its results are painted.

The stored vectors are those of `crops`, put where the worker would put them. Each row refers to one of the mini-MIAS
films, so thumbnails cost what a 1,024² image does. A dropped film goes through the real worker and network.
"""

import base64
import os
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg
from numpy.typing import NDArray
from playwright.sync_api import Page, expect, sync_playwright

from benchmarks import cases, crops
from benchmarks.setting import MILLION, database, folder_options, put_in_place, running, serving
from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND
from cbidr_sql.sources.roots import ROOTS_VARIABLE

PAUSE_MS = 300  # between moves; the plot and the diagnosis are asked for meanwhile, as they are for a user
POSITIONS = (30, 10, 45, 70, 90)
# Acts, and gives the milliseconds until the new cards are painted, and until their thumbnails are.
TIMED = """async ({ weight, file }) => {
    const list = document.querySelector("#results");
    const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
    const until = (holds) => new Promise((done) => {
        const observer = new MutationObserver(() => holds() && done(observer.disconnect()));
        if (holds()) done();
        else observer.observe(list, { childList: true, subtree: true });
    });
    const dataTransfer = new DataTransfer();
    if (file) dataTransfer.items.add(new File([Uint8Array.from(atob(file), (c) => c.charCodeAt(0))], "film.png"));
    const [before, started] = [list.firstChild, performance.now()];
    if (file) dispatchEvent(new DragEvent("drop", { dataTransfer }));
    else Object.assign(document.querySelector("#weight"), { value: weight }).dispatchEvent(new Event("input"));
    await until(() => list.firstChild && list.firstChild !== before);
    const cards = await painted();
    await until(() => list.querySelectorAll("img").length === list.children.length);
    return [cards - started, (await painted()) - started];
}"""


def load(connection: psycopg.Connection[Any], vectors: NDArray[np.float32], films: list[Path]) -> None:
    columns = ", ".join(f"{name} int2" for name in cases.ATTRIBUTES)
    connection.execute(f"create table cases (id int8 primary key, image text, label text, {columns})")
    with connection.cursor().copy("copy cases from stdin") as copy:
        for id, codes in enumerate(cases.clinical(len(vectors), seed=1).T.tolist()):
            values = [None if code == cases.UNKNOWN else code for code in codes]
            copy.write_row([id, str(films[id % len(films)]), f"class {id % 3}", *values])
    Client(connection).attach("cases", clinical=list(cases.CODING), label="label", coding=cases.CODING)
    put_in_place(connection, "cases", vectors)


def measure(page: Page, films: list[Path], ids: list[int]) -> dict[str, list[list[float]]]:
    """For each act, the times of its cards and of its thumbnails. The first query of each kind only warms up."""
    times: dict[str, list[list[float]]] = defaultdict(list)

    def move_slider(name: str) -> None:
        for weight in POSITIONS:
            page.wait_for_timeout(PAUSE_MS)
            times[name].append(page.evaluate(TIMED, {"weight": weight}))
        expect(page.locator("#evidence [aria-busy=true]:visible")).to_have_count(0)

    for number, (id, film) in enumerate(zip(ids, films, strict=False)):
        page.evaluate(f"location.hash = 'id={id}'")
        expect(page.locator("#query-title")).to_contain_text(f"Case {id}")
        expect(page.locator("#results img")).to_have_count(12)
        move_slider("re-rank, a stored case")
        times["upload"].append(page.evaluate(TIMED, {"file": base64.b64encode(film.read_bytes()).decode()}))
        for field in page.locator("#clinical select").all():
            field.select_option(index=1)
        expect(page.locator("#answer")).to_have_attribute("aria-busy", "false")
        move_slider("re-rank, an upload")
        if number == 0:
            print(f"The first upload, with the network yet to load, took {times['upload'][0][0]:.0f} ms.")
            times.clear()
    return times


@click.command()
@folder_options
@click.option("--rows", type=click.IntRange(100, MILLION), default=100_000, show_default=True)
@click.option("--queries", type=click.IntRange(1, 100), default=10, show_default=True)
def main(data: Path, work: Path, rows: int, queries: int) -> None:
    films = sorted((data / "mammograms" / "images").glob("*.png"))
    os.environ[ROOTS_VARIABLE] = str(data)
    expect.set_options(timeout=120_000)
    with database(work) as (connection, url):
        load(connection, crops.load(data / "mammograms", work, MILLION).stored[:rows], films)
        with running(*WORKER_COMMAND, f"--database={url}"):
            Client(connection).wait("cases")
            connection.execute("vacuum analyze")
            connection.execute("checkpoint")
            (status,) = Client(connection).status("cases")
            with serving(url) as link, sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                page.goto(link)
                expect(page.locator("#cases img")).to_have_count(24)
                times = measure(page, films, np.random.default_rng(0).choice(rows, queries + 1, replace=False).tolist())

    print(f"\n{status['described']:,} images, {'indexed' if status['indexed'] else 'not indexed'}; ms until painted")
    print(f"{'':24} {'count':>6} {'cards: median':>14} {'90%':>6} {'thumbnails: median':>19} {'90%':>6}")
    for name, pairs in times.items():
        (cards, pictures), (slow_cards, slow_pictures) = np.percentile(pairs, [50, 90], axis=0)
        print(f"{name:24} {len(pairs):6} {cards:14.0f} {slow_cards:6.0f} {pictures:19.0f} {slow_pictures:6.0f}")


if __name__ == "__main__":
    main()
