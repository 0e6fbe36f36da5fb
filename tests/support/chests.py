"""Drawn CT slices whose lungs are known."""

import numpy as np

from cbidr_sql.images.picture import Picture
from tests.images.samples import dicom

FIELD = 400  # millimetres


def chest(level, patient=0, side=200, lift=0.0, field=FIELD):
    """Hounsfield units and the true mask, `level` millimetres below the lungs' tips. The body is `lift` higher."""
    y, x = (np.mgrid[:side, :side] + 0.5) * field / side - field / 2

    def oval(across, down, width, height):
        return ((x - across) / width) ** 2 + ((y + lift - down) / height) ** 2 <= 1

    values = np.full((side, side), -1000, np.int16)
    values[oval(0, 0, 160, 110)] = 40
    values[(abs(y + lift - 125) < 15) & (abs(x) < 150)] = 200  # a hollow table that touches the back
    values[(abs(y + lift - 125) < 12) & (abs(x) < 147)] = -1000
    values[oval(0, -50, 9, 9)] = -1000  # the windpipe
    lungs = np.zeros((side, side), bool)
    if level >= 0:
        random = np.random.default_rng(patient)
        width, height = random.uniform(0.9, 1.1, 2) * [20 + 0.3 * level, 25 + 0.5 * level]
        lungs = oval(-75, 0, width, height) | oval(75, 0, 0.9 * width, height)
        values[lungs] = -830
        for across, down, *drift in random.uniform([-0.5, -0.5, -0.003, -0.003], [0.5, 0.5, 0.003, 0.003], (8, 4)):
            for centre in (-75, 75):
                vessel = oval(centre + width * (across + drift[0] * level), height * (down + drift[1] * level), 3, 3)
                values[vessel & lungs] = 30
    return values, lungs


def as_picture(values, field=FIELD, units="HU"):
    return Picture(np.zeros(values.shape, np.uint8), lambda: values, units, (field / len(values),) * 2)


def ct_file(values, **attributes):
    usual = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": 0, "PixelSpacing": [2, 2]}
    return dicom(np.ascontiguousarray(values), **usual | {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]} | attributes)


def chest_file(level, patient=0, **attributes):
    values, _ = chest(level, patient)
    return ct_file(values, SeriesInstanceUID=f"1.2.{patient + 1}", ImagePositionPatient=[0, 0, -level], **attributes)
