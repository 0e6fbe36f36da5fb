"""The recipes of docs/methods.md run in their order, on a few real images and with their training cut short."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.slow import SLOW

PAGE = Path(__file__).parents[2] / "docs/methods.md"
RECIPES = {
    section.partition("\n")[0]: blocks
    for section in PAGE.read_text().split("\n## ")
    if (blocks := re.findall(r"(?ms)^```(sh|sql)\n(.*?)^```", section))
}
# Of an option that is given twice, the last counts.
SHORTENED = {
    r"train \w+ margin": "--patch-epochs 1 --epochs 1",
    r"train \w+ cnn": "--epochs 1",
    r"train \w+ (sae|dbn)": "--sizes small --layer-epochs 1 --epochs 1",
    r"train \w+ wssln": "--side 64 --size small --epochs 1 --pairs 32",
    r"train \w+ multilabel": "--head-epochs 1 --epochs 1",
    r"evaluate .* --repeats": "--repeats 1",
    r"evaluate mias": "--test-fraction 0.2",
}
FEW = {"breast-ultrasound/images": 20, "mammograms/images": 28, "lung-ct": 1}
WHOLE = ("breast-ultrasound/cases.csv", "breast-ultrasound/masks", "mammograms/Info.txt")


@pytest.fixture
def few_images(shared_data, tmp_path):
    for folder, count in FEW.items():
        (tmp_path / folder).mkdir(parents=True)
        for source in sorted((shared_data / folder).iterdir())[:count]:
            (tmp_path / folder / source.name).symlink_to(source)
    for name in WHOLE:
        (tmp_path / name).symlink_to(shared_data / name)
    return tmp_path


@SLOW
@pytest.mark.parametrize("method", RECIPES)
def test_the_recipe_runs(method, few_images, url, server, monkeypatch):
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{server.programs}", prepend=":")
    programs = {"sh": ["bash", "-euo", "pipefail"], "sql": ["psql", "-X", "-v", "ON_ERROR_STOP=1", url]}
    for language, text in RECIPES[method]:
        for command, options in SHORTENED.items():
            text = re.sub(rf"(?m)^cbidr {command}.*", rf"\g<0> {options}", text)
        print(text)
        subprocess.run(programs[language], input=text, text=True, cwd=few_images, check=True, timeout=600)
