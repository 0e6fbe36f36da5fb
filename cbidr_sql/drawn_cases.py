"""Made-up cases for the demo and the tests. They look a little like ultrasound, and each says that it is drawn."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 256
NOTICE = "drawn by cbidr, not a patient"
# Each finding's typical age, and its share of smokers.
FINDINGS = {"cyst": (38, 0.2), "spiculated mass": (66, 0.7), "calcifications": (54, 0.4)}


def draw(finding: str, random: np.random.Generator) -> Image.Image:
    y, x = np.mgrid[:SIDE, :SIDE]
    layers = np.sin(y / random.uniform(7, 12) + 2 * np.sin(x / random.uniform(40, 70) + random.uniform(0, 6)))
    tissue = 125 - 0.2 * y + 14 * layers
    across, down = x - random.uniform(95, 160), y - random.uniform(90, 140)
    size = random.uniform(32, 50)
    if finding == "cyst":
        tissue[np.hypot(across / 1.3, down) < size] = 12
    elif finding == "spiculated mass":
        angle = np.arctan2(down, across)
        spikes = np.sin(random.integers(9, 14) * angle + 2 * np.sin(3 * angle + random.uniform(0, 6)))
        tissue[np.hypot(across, down) < size * (0.8 + 0.7 * np.maximum(spikes, 0) ** 3)] = 35
    else:
        for dx, dy in random.normal(0, size / 1.6, (24, 2)):
            tissue[np.hypot(across - dx, down - dy) < random.uniform(2, 5)] = 330
    speckled = np.clip(tissue * random.gamma(12, 1 / 12, tissue.shape), 0, 255)
    image = Image.fromarray(speckled.astype(np.uint8)).filter(ImageFilter.GaussianBlur(1.1))
    ImageDraw.Draw(image).text((6, SIDE - 18), NOTICE, fill=235, font_size=12)
    return image


def write(folder: Path, count: int = 60) -> None:
    """Makes images/, cases.csv and a query.png that is not among the cases. The same every time."""
    random = np.random.default_rng(1)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with (folder / "cases.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["Picture", "Finding", "Age", "Smoker"])
        for number in range(count):
            finding, (age, smokers) = list(FINDINGS.items())[number % len(FINDINGS)]
            name = f"drawn-{number + 1:03}.png"
            draw(finding, random).save(folder / "images" / name)
            smoker = "not available" if random.random() < 0.1 else "yes" if random.random() < smokers else "no"
            table.writerow([name, finding, round(random.normal(age, 9)), smoker])
    draw("spiculated mass", random).save(folder / "query.png")
