"""The breast on a film: which pixels it covers, and where its chest wall is. Sizes suit a long side of 256."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu

from cbidr_sql.images.picture import Display, Pixels
from cbidr_sql.images.regions import Mask

SKIN_LEVEL, CORE_LEVEL = 0.07, 0.4  # shares of the way from the background's grey to the tissue's
LEAST_DEPTH = 5  # the radius of the largest disc that fits into a breast
SHARP_SKIN = 0.15  # of the tissue's grey: on film, the skin fades to less than this
BOXY = 0.93  # what fills more of its box is a film on black padding, not a breast
EDGE_SHARE = 0.15  # of the breast's width, compared on either side


def find_breast(grey: Display) -> Mask | None:
    """Without labels, tape and bright borders. None if nothing stands out from a background."""
    x, y, width, height = cv2.boundingRect(grey)  # black padding is not the film's background
    film = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
    smooth = cv2.medianBlur(grey, 3)
    if np.ptp(smooth[film]) == 0:
        return None
    bright = smooth[film] > threshold_otsu(smooth[film])
    background, tissue = np.percentile(smooth[film][~bright], 30), np.median(smooth[film][bright])
    if (breast := _on_black(smooth, float(tissue))) is not None:
        return breast

    # The skin is darker than a label that it touches, so the two are apart at the higher level.
    solid = smooth > background + CORE_LEVEL * (tissue - background)
    core = _deepest_part(_opened(solid, 4))
    if core is None:
        return None
    foreign = solid & ~grown(core, 5)
    faint = smooth > background + SKIN_LEVEL * (tissue - background)
    breast = _deepest_part(_opened(faint & ~grown(foreign, 2), 5) | core)
    return None if breast is None else np.asarray(ndimage.binary_fill_holes(breast))


def lean(grey: Display, breast: Mask) -> float:
    """From -1 to 1; above 0 the chest wall is on the right. There the breast is tall, and at the nipple it is not."""
    profile = (grey * breast).sum(axis=0, dtype=np.int64)[breast.any(axis=0)]
    edge = max(round(EDGE_SHARE * len(profile)), 1)
    left, right = profile[:edge].sum(), profile[-edge:].sum()
    return float((right - left) / max(right + left, 1))


def grown(mask: Mask, radius: int) -> Mask:
    return cv2.dilate(mask.astype(np.uint8), _disc(radius)) > 0


def depth(mask: Mask) -> NDArray[Any]:
    """Each pixel's distance from the nearest one outside the mask or the picture."""
    return cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]


def _on_black(smooth: Pixels, tissue: float) -> Mask | None:
    """A digital unit blacks out the air and brightens the skin. Its fat is as dark as a film's background."""
    part = _deepest_part(_opened(ndimage.binary_fill_holes(smooth > 0), 5))
    if part is None:
        return None
    _, _, width, height = cv2.boundingRect(part.astype(np.uint8))
    if part.sum() > BOXY * width * height:
        return None
    skin = part & grown(~part, 3) & ~grown(~part, 1)
    return part if np.percentile(smooth[skin], 20) >= SHARP_SKIN * tissue else None


def _disc(radius: int) -> NDArray[Any]:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def _opened(mask: Mask, radius: int) -> Mask:
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, _disc(radius), borderValue=0) > 0


def _deepest_part(mask: Mask) -> Mask | None:
    """Not the largest: a bright border can cover more than a small breast."""
    depths = depth(mask)
    if depths.max() < LEAST_DEPTH:
        return None
    _, parts = cv2.connectedComponents(mask.astype(np.uint8), connectivity=4)
    return np.asarray(parts == parts.flat[depths.argmax()])
