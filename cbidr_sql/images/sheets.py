"""Contact sheets: a query beside what was found for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from cbidr_sql.images.picture import Picture

TILE_SIDE = 224
_MOST_COLUMNS = 5
_MOST_LINES = 8
_MARGIN, _GAP, _PADDING, _LINE = 24, 14, 10, 19
_CARD_WIDTH = TILE_SIDE + 2 * _PADDING
_PAPER, _CARD, _EDGE, _ACCENT = "#0f1216", "#1b2027", "#2c333d", "#f0b24a"
_TEXT, _FAINT = "#eef1f5", "#9ba6b4"


@dataclass(frozen=True)
class Tile:
    """A picture, or None where it could not be had. The caption's first line is its title."""

    picture: Picture | None
    caption: str


def thumbnail(picture: Picture, side: int) -> Picture:
    """The display alone, shrunk if need be to fit a square. It keeps nothing of the original alive."""
    fits = max(picture.width, picture.height) <= side
    display = picture.display if fits else np.asarray(_fit(picture, side))
    return Picture(display, frame=picture.frame, frames=picture.frames)


def draw_sheet(tiles: Sequence[Tile]) -> Image.Image:
    """The first tile is the query, in a column of its own. The others follow in rows."""
    query, *results = tiles
    rows = math.ceil(len(results) / _MOST_COLUMNS) or 1
    columns = math.ceil(len(results) / rows)
    lines = max(len(_lines(tile.caption)) for tile in tiles)
    height = _CARD_WIDTH + (lines * _LINE + _PADDING // 2 if lines else 0)
    divider = 2 * _MARGIN + _CARD_WIDTH
    size = (
        divider + (2 * _MARGIN + columns * (_CARD_WIDTH + _GAP) - _GAP if results else 0),
        2 * _MARGIN + rows * (height + _GAP) - _GAP,
    )
    sheet = Image.new("RGB", size, _PAPER)
    sheet.paste(_card(query, height, is_query=True), (_MARGIN, _MARGIN))
    ImageDraw.Draw(sheet).line((divider, _MARGIN, divider, sheet.height - _MARGIN), _EDGE)
    for number, tile in enumerate(results):
        row, column = divmod(number, columns)
        corner = divider + _MARGIN + column * (_CARD_WIDTH + _GAP), _MARGIN + row * (height + _GAP)
        sheet.paste(_card(tile, height, is_query=False), corner)
    return sheet


def _card(tile: Tile, height: int, *, is_query: bool) -> Image.Image:
    card = Image.new("RGB", (_CARD_WIDTH, height), _PAPER)
    draw = ImageDraw.Draw(card)
    outline, thickness = (_ACCENT, 2) if is_query else (_EDGE, 1)
    draw.rounded_rectangle((0, 0, card.width - 1, height - 1), 8, _CARD, outline, thickness)
    title, body = ImageFont.load_default(15), ImageFont.load_default(13)
    well = (_PADDING, _PADDING, _PADDING + TILE_SIDE, _PADDING + TILE_SIDE)
    card.paste("black" if tile.picture else _PAPER, well)
    if tile.picture:
        image = _fit(tile.picture, TILE_SIDE)
        card.paste(image, ((_CARD_WIDTH - image.width) // 2, (_CARD_WIDTH - image.height) // 2))
    else:
        draw.text((_CARD_WIDTH / 2, _CARD_WIDTH / 2), "no image", _FAINT, body, anchor="mm")
    for number, line in enumerate(_lines(tile.caption)):
        font, colour = (body, _FAINT) if number else (title, _ACCENT if is_query else _TEXT)
        draw.text((_PADDING, _CARD_WIDTH - 3 + number * _LINE), _shorten(line, font), colour, font)
    return card


def _fit(picture: Picture, side: int) -> Image.Image:
    scale = side / max(picture.width, picture.height)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    return Image.fromarray(picture.display).resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _lines(caption: str) -> list[str]:
    # Pillow's own font, the only one sure to be there, has little beyond ASCII.
    return anyascii(caption).splitlines()[:_MOST_LINES]


def _shorten(line: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    """Drop the middle, since file names differ at their ends."""
    short, keep = line, min(len(line) // 2, 40)
    while font.getlength(short) > TILE_SIDE:
        keep -= 1
        short = f"{line[:keep]}...{line[-keep:]}"
    return short
