"""Drawn mammograms, with the chest wall on the left, whose every part is known."""

import cv2
import numpy as np

HEIGHT, WIDTH = 512, 400
MUSCLE = (110, 240)  # where its edge meets the top, and the chest wall


def film(lesion=(150, 320, 20), *, reach=270, muscle=True, marks=True, grain=0.0, seed=0):
    """`reach` is from the chest wall to the nipple. `marks` are a label and a bright border."""
    random = np.random.default_rng(seed)
    down, across = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    inside = 1 - (across / reach) ** 2 - ((down - 220) / 270) ** 2
    grey = 130 * np.clip(6 * inside, 0, 1) ** 0.5
    grey += (inside > 0) * random.normal(0, 1 + grain, grey.shape)
    if muscle:
        grey[(across / MUSCLE[0] + down / MUSCLE[1] < 1) & (inside > 0)] += 60
    if lesion:
        x, y, radius = lesion
        grey += 50 * np.exp(-(((across - x) ** 2 + (down - y) ** 2) / radius**2))
    if marks:
        grey[20:70, 310:350] = grey[:, -25:] = 245
    return np.clip(grey + 8, 0, 255).astype(np.uint8)


def png(grey):
    return cv2.imencode(".png", np.ascontiguousarray(grey))[1].tobytes()
