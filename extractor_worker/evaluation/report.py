"""An evaluation's summary as one HTML page that needs no other file."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from extractor_worker.evaluation.metrics import CURVE_POINTS

MAX_DRAWN_CLASSES = 10
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def render(summary: Mapping[str, Any]) -> str:
    variants = summary["variants"]
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        sweeps = _lines(variants, "sweep", "image_weight", "precision_at_10")
        curves = _lines(variants, "retrieval_curve", "recall", "precision")
        reliabilities = _lines(variants, "reliability", "confidence", "accuracy")
        charts = {
            "sweep": _chart("image weight", "precision at 10", sweeps, marker="o"),
            "retrieval": _chart("recall", "precision", curves),
            "reliability": _chart("stated probability", "share right", reliabilities, marker="o", diagonal=True),
            "fusion": _chart("the criterion's weight", "F", _fusion_lines(variants), marker="o"),
        }
        class_charts = [_class_chart(variant) for variant in variants]
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["percent"] = lambda value: f"{100 * value:.1f}"
    return pages.get_template("report.html").render(summary=summary, charts=charts, class_charts=class_charts)


def _lines(variants: list[dict[str, Any]], key: str, x: str, y: str) -> dict[str, Any]:
    return {v["variant"]: [[point[axis] for point in v[key]] for axis in (x, y)] for v in variants if v.get(key)}


def _fusion_lines(variants: list[dict[str, Any]]) -> dict[str, Any]:
    points = [point for variant in variants for point in variant.get("fusion_sweep", [])]
    return {
        name: [[point[axis] for point in points if point["criterion"] == name] for axis in ("weight", "normalised_f")]
        for name in dict.fromkeys(point["criterion"] for point in points)
    }


def _class_chart(variant: Mapping[str, Any]) -> str | None:
    curves = variant.get("class_curves", {})
    largest = sorted(curves, key=lambda label: -sum(variant["confusion"][label].values()))[:MAX_DRAWN_CLASSES]
    return _chart("recall", "precision", {label: (CURVE_POINTS, curves[label]) for label in largest})


def _chart(x: str, y: str, lines: Mapping[str, Any], *, marker: str = "", diagonal: bool = False) -> str | None:
    """A data URL. As an image, an SVG can run no script."""
    if not lines:
        return None
    figure = Figure(figsize=(4.6, 3.3), layout="constrained")
    axes: Axes = figure.subplots()
    if diagonal:
        axes.plot([0, 1], [0, 1], color="0.8", linestyle="--")
    drawn = [axes.plot(*points, marker=marker, markersize=3)[0] for points in lines.values()]
    axes.legend(drawn, [name[:40] for name in lines], frameon=False)
    axes.set(xlabel=x, ylabel=y, ylim=(0, 1.02))
    axes.grid(color="0.93")
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
