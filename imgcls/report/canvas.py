"""The look that all charts share."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#9aa3ad"
STYLE: Any = {
    "text.parse_math": False,  # a class name with dollar signs is text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, "#2f8f5b", "#b03a5b", "#7a5bb0", "#555555"]),
    "legend.frameon": False,
}
LONGEST_LABEL = 24


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's tables show any script
        yield


def panels(
    count: int, width: float, height: float, left: float = 0.65, bottom: float = 0.5, **options: Any
) -> Any:
    """A row of axes with margins in inches. Automatic layout would double the drawing time."""
    figure = Figure((width, height), dpi=110)
    figure.subplots_adjust(
        left / width, bottom / height, 1 - 0.15 / width, 1 - 0.32 / height, wspace=0.28
    )
    return figure.subplots(1, count, squeeze=False, **options)[0]


def png(axes: Any) -> bytes:
    content = io.BytesIO()
    axes.figure.savefig(content, format="png")
    return content.getvalue()


def short(names: Any) -> list[str]:
    return [n if len(n) <= LONGEST_LABEL else n[: LONGEST_LABEL - 1] + "…" for n in map(str, names)]


def margin_for(names: Any) -> float:
    return 0.35 + 0.072 * max(map(len, short(names)))
