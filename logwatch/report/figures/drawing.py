"""A figure as plain data: outlines and labels, which a template writes out as SVG."""

from dataclasses import dataclass, field
from typing import NamedTuple

#: Narrow enough to be legible on a phone. A wide screen shows three side by side.
WIDTH = 360
#: The width of a digit at the labels' size.
DIGIT_WIDTH = 6.4
#: The round marks that are not of the usual size.
_RADII = {"truth": 7.5, "within": 3}


class Label(NamedTuple):
    x: float
    y: float
    text: str
    style: str


@dataclass
class Figure:
    """A drawing with its caption. One without paths shows only the caption, which says why."""

    title: str
    caption: str = ""
    height: int = 220
    #: SVG path data by style. They are painted in the order of their first use.
    paths: dict[str, str] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    #: Styles, each with what it stands for.
    legend: dict[str, str] = field(default_factory=dict)

    def line(self, style: str, x1: float, y1: float, x2: float, y2: float) -> None:
        self._add(style, f"M{x1:.4g} {y1:.4g}L{x2:.4g} {y2:.4g}")

    def box(self, style: str, x: float, y: float, width: float, height: float) -> None:
        if width > 0 and height > 0:
            self._add(style, f"M{x:.4g} {y:.4g}h{width:.4g}v{height:.4g}h{-width:.4g}z")

    def mark(self, style: str, x: float, y: float) -> None:
        """Add a point. Each side has its own shape, so that colour is not the only difference."""
        if style in ("reference", "wrong"):
            self._add(style, f"M{x:.4g} {y - 5:.4g}l5 5-5 5-5-5z")
        else:
            r = _RADII.get(style, 4)
            self._add(style, f"M{x - r:.4g} {y:.4g}a{r} {r} 0 1 0 0-.01z")

    def label(self, x: float, y: float, text: str, style: str = "middle") -> None:
        self.labels.append(Label(round(x, 1), round(y, 1), text, style))

    def _add(self, style: str, data: str) -> None:
        self.paths[style] = self.paths.get(style, "") + data
