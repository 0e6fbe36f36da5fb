"""Draws each step of a preparation. `cbidr steps` runs this as a program, with the arguments of `draw` piped in."""

import math
import pickle
import sys
from typing import Any

import cv2
import numpy as np
import safetensors.numpy
from PIL import Image

from cbidr_sql.images.picture import Display, Picture
from cbidr_sql.images.sheets import Tile, draw_sheet
from extractor_worker.extractors.mammogram.lesions import Circle
from extractor_worker.extractors.mammogram.preparation import SIDE, Mammogram, prepare
from extractor_worker.extractors.mammogram.registration import Points, register

RED, YELLOW, BLUE = (255, 80, 70), (250, 210, 60), (90, 160, 255)
PEN = 6


def draw(picture: Picture, finder: str, model: bytes | None, title: str) -> tuple[Image.Image, dict[str, Any]]:
    """The sheet, and what each step found. `model` is a location descriptor's, with the standard contour."""
    mammogram = prepare(picture)
    lesion, line, notes = mammogram.lesion(finder), mammogram.pectoral, mammogram.notes
    original = lesion and mammogram.in_original(lesion)
    registration, registered = _registration(mammogram, lesion, model)
    found = {
        "chest_wall": "right" if mammogram.mirrored else "left",
        "side": notes["side"],
        "breast": notes.get("breast", f"{mammogram.breast.mean():.0%} of the picture"),
        "muscle": f"edge at {math.degrees(line.angle):.0f} degrees" if line else notes.get("muscle", "none found"),
        "region": "given" if mammogram.given else f"found by {finder}" if lesion else "none found",
        "circle": original and [round(number, 1) for number in original],
        "registration": "to the standard contour" if model else "none without a collection",
        "registered_circle": registered and [round(number, 4) for number in registered],
    }
    muscle = _coloured(mammogram.enhanced)
    muscle[mammogram.breast & ~mammogram.tissue] //= 3
    if line:
        ends = (round(line.offset / math.cos(line.angle)), 0), (0, round(line.offset / math.sin(line.angle)))
        cv2.line(muscle, *ends, RED, PEN)
    outlined = _dotted(_coloured(mammogram.denoised * mammogram.breast), mammogram.contour, YELLOW)
    region = _circled(_coloured(mammogram.denoised * mammogram.tissue), lesion)
    panels = [
        (mammogram.film[:, ::-1] if mammogram.mirrored else mammogram.film, title),
        (mammogram.film, f"1 Same side\nchest wall was on the {found['chest_wall']}\n{found['side']}"),
        (mammogram.film * mammogram.breast, f"2 Labels and borders\n{found['breast']}"),
        (mammogram.denoised * mammogram.breast, "3 Median filter"),
        (mammogram.enhanced, "4 DSIHE"),
        (muscle, f"5 Pectoral muscle\n{found['muscle']}"),
        (region, f"6 Suspicious region\n{found['region']}"),
        (outlined, "7 Canny contour"),
        (registration, f"8 Registration\n{found['registration']}" + "\nblue: standard, red: this breast" * bool(model)),
    ]
    return draw_sheet([Tile(None if pixels is None else Picture(pixels), text) for pixels, text in panels]), found


def _registration(
    mammogram: Mammogram, lesion: Circle | None, model: bytes | None
) -> tuple[Display | None, Circle | None]:
    if model is None:
        return None, None
    standard = safetensors.numpy.load(model)["standard"]
    transform = register(mammogram.contour, standard)
    registered = lesion and transform.circle(lesion)
    zoom = 0.8 * SIDE / standard.max()
    corner = (SIDE - zoom * standard.max(axis=0)) / 2
    canvas = np.zeros((SIDE, SIDE, 3), np.uint8)
    _dotted(canvas, corner + zoom * standard, BLUE)
    _dotted(canvas, corner + zoom * transform.points(mammogram.contour), RED)
    shown = registered and Circle(*(np.r_[corner, 0] + registered.scaled(zoom)))
    return _circled(canvas, shown), registered


def _coloured(grey: Display) -> Display:
    return np.dstack([grey] * 3)


def _dotted(canvas: Display, points: Points, colour: tuple[int, int, int]) -> Display:
    for point in np.rint(points).astype(int).tolist():
        cv2.circle(canvas, point, PEN + 2, colour, cv2.FILLED)
    return canvas


def _circled(canvas: Display, circle: Circle | None) -> Display:
    if circle:
        cv2.circle(canvas, (round(circle.x), round(circle.y)), round(circle.radius), RED, PEN)
    return canvas


if __name__ == "__main__":
    pickle.dump(draw(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
