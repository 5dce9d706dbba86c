"""The one style of every figure, and the layout helpers that keep long labels apart."""

import functools
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
from matplotlib import font_manager, image
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullFormatter

from misspec.analysis.posterior.sets import HPDSet
from misspec.analysis.typesetting import columns_in
from misspec.definitions.family_names import FLEXIBLE_FAMILIES, STANDARD_FAMILIES

type Look = dict[str, Any]

WIDTH = 7.0
"""In inches: that of a journal's page, at which the text is 9 points."""
CHARACTERS = 76
"""About how many fit across it."""
MOST_PANELS = 12
INK = "#1d2329"
GREY = "#8a939c"
MOST_POINTS = 3000  # in a scatter plot
DIAGONAL: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.9}
POINT_MASS: Look = {"marker": "|", "markersize": 8, "markeredgewidth": 2, "linestyle": ""}
# Petroff's (2021) ten colours, which stay distinct under the common kinds of colour blindness.
_PALETTE = (
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#832db6",
    "#94a4a2",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#717581",
    "#92dadd",
)
_KEY_CHARACTERS, _KEY_ROOM = 96, 7  # across a key, and for the mark beside each entry
# Where a label may break, best first: after a comma, between words, inside "n = 50", after a hyphen.
_BREAKS = (r"(?<=,) ", r"(?<!=) (?!=)", r"(?<==) ", r"(?<=[a-z]-)(?=[a-z])")
_POWERS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SQUARE_ENDS: Look = {"solid_capstyle": "butt"}
_MARKERS = "osD^vPX<>*"
_USUAL_PLACES = (*STANDARD_FAMILIES, *FLEXIBLE_FAMILIES)
_WIDE_SCRIPT_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "PingFang SC",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Arial Unicode MS",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
)


@functools.cache
def _settings() -> Any:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "font.family": ["DejaVu Sans", *(name for name in _WIDE_SCRIPT_FONTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.formatter.useoffset": False,
        "axes.prop_cycle": cycler(color=_PALETTE),
        "figure.labelsize": 9,
        "figure.titlesize": 10,
        "legend.frameon": False,
        "legend.columnspacing": 1.4,
        "legend.handlelength": 1.6,
        "legend.handletextpad": 0.5,
        "xtick.labelsize": 8.5,
        "ytick.labelsize": 8.5,
        "pdf.fonttype": 42,  # journals refuse Type 3
        "lines.markersize": 4.5,
        "text.parse_math": False,  # a user's label with dollar signs is text
    }


def styled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def with_style(*args: P.args, **kwargs: P.kwargs) -> T:
        with mpl.rc_context(_settings()):
            return function(*args, **kwargs)

    return with_style


class Figure(matplotlib.figure.Figure):
    """Ticks are made when a figure is drawn, so the style has to hold then too."""

    @styled
    def draw(self, renderer: Any) -> None:
        super().draw(renderer)

    def png(self, dpi: float) -> bytes:
        """The picture in one pass. `savefig` would draw it once for its layout, and then again."""
        canvas, usual, buffer = FigureCanvasAgg(self), self.dpi, io.BytesIO()
        self.dpi = dpi
        try:
            canvas.draw()
            pixels = canvas.buffer_rgba()
            options = {"compress_level": 4}
            unsigned: Any = {"Software": None}
            image.imsave(buffer, pixels, format="png", dpi=dpi, metadata=unsigned, pil_kwargs=options)
        finally:
            self.dpi = usual
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png(110)


def _pieces(text: str, width: int, breaks: Sequence[str]) -> Iterator[str]:
    """The longest parts that fit, trying each kind of break in turn."""
    for part in re.split(breaks[0], text):
        yield from _pieces(part, width, breaks[1:]) if columns_in(part) > width and breaks[1:] else [part]


def wrapped(text: object, width: int, most_lines: int = 4) -> str:
    """Text broken at the best places that it has, counting East Asian characters as two columns."""
    lines = [""]
    for word in _pieces(" ".join(str(text).split()), width, _BREAKS):
        if lines[-1] and columns_in(lines[-1] + word) >= width:
            lines.append("")
        for character in f" {word}" if lines[-1] and not re.search("[a-z]-$", lines[-1]) else word:
            if columns_in(lines[-1]) >= width:
                lines.append("")
            lines[-1] += character
    if len(lines) > most_lines:  # long labels tend to differ at their ends
        lines = [*lines[: most_lines - 2], lines[most_lines - 2][:-1] + "…", lines[-1]]
    return "\n".join(lines)


def looks(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each of a result's methods.

    A survival family has the same ones everywhere.
    """
    taken = {name: _USUAL_PLACES.index(name) for name in names if name in _USUAL_PLACES}
    free = (place for place in itertools.count() if place not in taken.values())
    places = {name: taken[name] if name in taken else next(free) for name in names}
    return {
        name: {"color": _PALETTE[i % 10], "marker": _MARKERS[(i + i // 10) % 10]}
        for name, i in places.items()
    }


def panels(
    titles: Sequence[object],
    x_label: str = "",
    y_label: str = "",
    columns: int = 3,
    height: float = 2.2,
    stretch: bool = True,
    **sharing: Any,
) -> tuple[Figure, list[Axes]]:
    """A grid of titled panels, with labels on its outer edge. A lone one is taller, if it may `stretch`."""
    rows = math.ceil(len(titles) / min(columns, len(titles)))
    columns = math.ceil(len(titles) / rows)
    texts = [wrapped(title, CHARACTERS // columns - 2) for title in titles]
    title_height = 0.15 * max(text.count("\n") for text in texts)
    panel_height = 1.35 * height if stretch and len(titles) == 1 and height < 3 else height
    figure = Figure(figsize=(WIDTH, 0.5 + rows * (panel_height + title_height)), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for place, (axis, text) in enumerate(zip(axes, texts, strict=False)):
        axis.set_title(text, y=1)  # a stated place spares the search for one at every layout
        if place + columns >= len(titles):
            axis.set_xlabel(wrapped(x_label, CHARACTERS // columns))
            axis.tick_params(labelbottom=True)
        if place % columns == 0:
            axis.set_ylabel(wrapped(y_label, int(min(height, 5) * 12)))
        axis.locator_params(axis="x", nbins=max(3, 9 // columns))
    for axis in axes[len(titles) :]:
        axis.remove()
    return figure, axes[: len(titles)]


def legend(figure: Figure, entries: Iterable[tuple[object, Look]]) -> None:
    """A key below the panels, which makes the figure taller instead of covering anything."""
    handles = [Line2D([], [], label=wrapped(name, 30, 3), **_SQUARE_ENDS | style) for name, style in entries]
    if not handles:
        return
    labels = [str(handle.get_label()) for handle in handles]
    widths = [max(map(columns_in, text.split("\n"))) + _KEY_ROOM for text in labels]

    def fits(count: int) -> bool:
        return sum(max(part) for part in np.array_split(widths, count)) <= _KEY_CHARACTERS

    columns = next((count for count in range(len(handles), 1, -1) if fits(count)), 1)
    rows = math.ceil(len(handles) / columns)
    columns = even if fits(even := math.ceil(len(handles) / rows)) else columns
    lines = rows * (1.4 + max(text.count("\n") for text in labels))
    figure.set_figheight(figure.get_figheight() + 0.14 * lines)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def label_rows(axis: Axes, names: Sequence[object], width: int = 34, step: int = 1) -> None:
    """Names down the left side, the first on top. With a `step`, only some of them."""
    shown = [wrapped(name, width, 3) for name in names[::step]]
    axis.set_yticks(range(0, len(names), step), shown, fontsize=8.5)
    axis.set_ylim(len(names) - 1 + step / 2, -step / 2)


def height_of_rows(names: Sequence[object], width: int = 34) -> float:
    return 0.7 + len(names) * (0.2 + 0.135 * max(wrapped(name, width, 3).count("\n") for name in names))


def draw_set(axis: Axes, place: float, region: HPDSet, colour: str) -> None:
    """A credible set along a row: a line for each interval, and a tick for each point mass."""
    ends = np.reshape(region.intervals, (-1, 2))
    axis.hlines([place] * len(ends), ends[:, 0], ends[:, 1], colour)
    axis.plot(region.points, [place] * len(region.points), color=colour, **POINT_MASS)


def log_axis(axis: Any) -> None:
    """Plain numbers on a logarithmic x or y axis."""
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:,.0f}" if 1000 <= value < 1e7 else f"{value:g}")
    )
    axis.set_minor_formatter(NullFormatter())
    low, high = sorted(axis.get_view_interval())
    if high > 1e6 * low:
        axis.set_major_formatter(
            FuncFormatter(lambda value, _: "10" + f"{math.log10(value):.0f}".translate(_POWERS))
        )
    elif high < 5 * low:
        axis.set_major_locator(mpl.ticker.MaxNLocator(8, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(mpl.ticker.NullLocator())
    elif high < 300 * low:
        axis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3)))
