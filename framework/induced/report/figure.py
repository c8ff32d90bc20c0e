"""One small plot, and its place in a page."""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

DRAWN, THEORY, LIMIT, WARNING, FAINT = "#2563a8", "#d1651a", "#2c8a5b", "#b3261e", "#8a8f98"

_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's label is a $
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "induced",
    "font.size": 10,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
}


class Plot(NamedTuple):
    title: str
    caption: str
    source: str  # a data: address


def plot(title: str, caption: str, draw: Callable[[Axes], None], tall: bool = False) -> Plot:
    """A `tall` one has room below it for paths."""
    with matplotlib.rc_context(_STYLE), np.errstate(all="ignore"):
        figure = Figure(figsize=(4.4, 4.4 if tall else 3.4))
        axes = figure.add_axes((0.21, 0.32, 0.77, 0.59) if tall else (0.17, 0.14, 0.8, 0.68))
        draw(axes)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower left", bbox_to_anchor=(-0.17, 1.02), ncols=2, columnspacing=1)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Plot(
        title, caption, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    )


def decades(values: Any) -> Any:
    """Natural logarithms as decimal ones, without those that cannot be drawn."""
    values = np.asarray(values, float)
    return np.where(np.isfinite(values), values / np.log(10), np.nan)


def label_decades(axis: Any) -> None:
    """Label an axis of decimal logarithms. A log scale would overflow where the network does."""
    low, high = axis.get_view_interval()
    if high - low < 1.2:
        centre = (low + high) / 2
        axis.set_view_interval(centre - 0.6, centre + 0.6, ignore=True)
    if high - low < 2.5 and abs(high) < 100:
        ticks = np.add.outer(np.arange(np.floor(low) - 1, high + 1), np.log10([1, 2, 5])).ravel()
        axis.set_major_locator(FixedLocator(ticks.tolist()))
    else:
        axis.set_major_locator(MaxNLocator(6, integer=True))
    axis.set_major_formatter(
        lambda v, _: f"1e{v:.0f}" if abs(v) > 3.5 and v == round(v) else f"{10.0**v:.4g}"
    )


def layer_axis(axes: Axes, count: int) -> Any:
    axes.set_xlabel("layer")
    axes.set_xlim(0.5, count + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    return np.arange(1, count + 1)
