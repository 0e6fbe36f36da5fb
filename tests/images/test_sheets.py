import numpy as np

from cbidr_sql.images.picture import Picture
from cbidr_sql.images.sheets import TILE_SIDE, Tile, draw_sheet, thumbnail


def flat(colour, height=50, width=50):
    return Picture(np.full((height, width, 3), colour, np.uint8))


def where(sheet, colour):
    return np.argwhere((np.asarray(sheet) == colour).all(axis=2))


def test_a_thumbnail_keeps_proportions_and_never_grows():
    assert thumbnail(flat(9, 400, 1000), 100).display.shape == (40, 100, 3)
    assert thumbnail(flat(9, 1, 1000), 100).display.shape == (1, 100, 3)
    assert thumbnail(flat(9), 100).display.shape == (50, 50, 3)


def test_every_picture_is_drawn_whole_and_in_order_beside_the_query():
    colours = [(250, number, 0) for number in range(11)]
    sheet = draw_sheet([Tile(flat(colour), "title\ndetail") for colour in colours])
    places = [where(sheet, colour) for colour in colours]
    assert {len(place) for place in places} == {TILE_SIDE**2}
    query, *results = (tuple(place[0]) for place in places)
    assert results == sorted(results)
    assert all(column > query[1] + TILE_SIDE for _, column in results)


def test_a_long_caption_stays_on_its_card_beside_a_missing_picture():
    short, long = (np.asarray(draw_sheet([Tile(None, caption)])) for caption in ("a", "Łódź " * 99))
    changed = np.flatnonzero((short != long).any(axis=(0, 2)))
    assert TILE_SIDE / 2 < np.ptp(changed) <= TILE_SIDE
