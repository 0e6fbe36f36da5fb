"""From stored numbers to the 256 tones of a screen."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.picture import Display, Picture, Pixels

# What programs multiply 8-bit tones by to save them as floats or in 16, 14, 12 or 10 bits,
# and how far rounding then moves a value.
_WIDENINGS = (
    (1 / 255, 1e-6),
    (1.0, 0.0),
    *((float(2 ** (bits - 8)), 0.0) for bits in (16, 14, 12, 10)),
    *(((2**bits - 1) / 255, 0.999) for bits in (16, 14, 12, 10)),
)


def map_levels(stored: Pixels, tones_of: Callable[[Pixels], Display]) -> Display:
    """Apply `tones_of`, which takes a flat array that holds every level in the image.

    Up to 16 bits it is given each level once, so a large image is never held as floats.
    """
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        return tones_of(stored.ravel()).reshape(stored.shape)
    # Negative levels index from the end, where no positive one reaches.
    present = np.zeros(256**stored.itemsize, bool)
    present[stored] = True
    levels = np.flatnonzero(present).astype(stored.dtype)
    table = np.zeros(present.size, np.uint8)
    table[levels] = tones_of(levels)
    display: Display = table[stored]
    return display


def rescale(slope: float | None, intercept: float | None, stored: Pixels) -> Pixels:
    """A slope of zero, like none, means one."""
    if slope in (None, 0, 1) and not intercept:
        return stored
    values = np.multiply(stored, slope or 1, dtype=np.float64)
    values += intercept or 0
    return values


def ramp(values: Pixels, black: float, white: float) -> Display:
    """Linear from `black` to `white`, clipped outside. Where they are equal, a threshold. NaN is black."""
    if white <= black:
        return quantise((values > black).astype(np.float32))
    brightness = np.subtract(values, black, dtype=np.float64)
    brightness /= white - black
    return quantise(brightness)


def quantise(brightness: Pixels) -> Display:
    """From 0..1 to 0..255. Works in `brightness`, to spare a large image a copy."""
    scaled = np.fmax(brightness, 0.0, out=brightness)
    np.minimum(scaled, 1.0, out=scaled)
    scaled *= 255
    tones: Display = np.rint(scaled, out=scaled).astype(np.uint8)
    return tones


def unwindowed(values: Pixels) -> Display:
    """Tones for values that come with no window.

    An 8-bit picture that was saved in more bits gets its own tones back. Anything else is stretched from
    its lowest to its highest value, which no change of scale alters.
    """
    finite = np.isfinite(values)
    real = values if finite.all() else values[finite]
    if not real.size:
        return np.zeros(values.shape, np.uint8)
    low, high = float(real.min()), float(real.max())
    for step, slack in _WIDENINGS:
        if step < 1 and values.dtype.kind != "f":
            continue
        fits = low >= 0 and high <= 255 * step + slack
        # A sample rules out nearly every step at no cost.
        if fits and all(_on_steps(part, step, slack) for part in (real[:: real.size // 500 + 1], real)):
            return ramp(values, 0, 255 * step)
    return ramp(values, low, high)


def _on_steps(values: Pixels, step: float, slack: float) -> bool:
    if step >= 1 and (values != np.rint(values)).any():
        return False
    return bool((np.abs(np.rint(values / step) * step - values) <= slack).all())


def flatten(samples: Pixels) -> Pixels:
    """Lay grey+alpha or RGBA over black, and make colour with equal channels grey."""
    if samples.ndim == 2:
        return samples
    if samples.shape[2] in (2, 4):
        samples, alpha = samples[..., :-1], samples[..., -1:]
        opaque = 1.0 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
        if alpha.min() < opaque:
            blended = samples * (alpha / np.float32(opaque))
            samples = blended if samples.dtype.kind == "f" else np.rint(blended).astype(samples.dtype)
    if samples.shape[2] == 1 or (_is_grey(samples[::16, ::16]) and _is_grey(samples)):
        return samples[..., 0]
    return samples


def _is_grey(rgb: Pixels) -> bool:
    return np.array_equal(rgb[..., 0], rgb[..., 1]) and np.array_equal(rgb[..., 0], rgb[..., 2])


def palette_tones(palette: Pixels) -> Display:
    """Palettes have 16-bit entries, which some writers fill with 8-bit tones."""
    return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)


def plain_picture(samples: Pixels) -> Picture:
    """The picture of samples that come with no rescale and no window."""
    if samples.dtype.kind not in "uif":
        raise ImageError(f"pixels of type {samples.dtype} cannot be shown")
    stored = np.ascontiguousarray(flatten(samples))
    display = stored if stored.dtype == np.uint8 else map_levels(stored, unwindowed)
    return Picture(display, partial(np.asarray, stored))
