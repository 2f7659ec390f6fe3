"""Text-mode bars and charts. A chart is a list of equal-width rows, top row first."""

import math
from collections.abc import Mapping, Sequence

from rich.text import Text

AXIS_WIDTH = 8  # columns, including the labels

_MIN_GAUGE_DBFS = -70.0
_MIN_PRINTED_DBFS = -99
_LINE_GLYPHS = "⠉⠒⠤⣀"  # four vertical positions within one row

Series = Sequence[float | None]  # one value for each column; None leaves the column blank


def format_level(level_dbfs: float) -> str:
    """Format `level_dbfs` with a fixed width."""
    return f"{max(level_dbfs, _MIN_PRINTED_DBFS):3.0f} dBFS"


def render_gauge(fraction: float, width: int, style: str) -> Text:
    """Return a bar of `width` columns, filled to `fraction`, which is clamped to [0, 1]."""
    filled_width = round(min(max(fraction, 0.0), 1.0) * width)
    return Text.assemble(("█" * filled_width, style), ("░" * (width - filled_width), "dim"))


def render_level_gauge(level_dbfs: float, is_speech: bool, width: int) -> Text:
    """Return a bar of `width` columns, followed by the level and a speech indicator."""
    bar = render_gauge(1 - level_dbfs / _MIN_GAUGE_DBFS, width, "green" if is_speech else "blue")
    return Text.assemble(bar, f" {format_level(level_dbfs)} ", "speech" if is_speech else " " * 6)


def render_signed_bars(values: Series, limit: float, rows_per_sign: int, width: int) -> list[Text]:
    """Return a bar chart from -`limit` to `limit`. Heights round up to half rows, so any nonzero value is visible."""
    half_row_heights = [
        math.copysign(math.ceil(abs(value or 0) / limit * 2 * rows_per_sign), value or 0) for value in values
    ]

    def render_row(distance: int, sign: int) -> Text:
        glyphs = " ▄█" if sign > 0 else " ▀█"
        cells = "".join(glyphs[int(min(max(sign * height - 2 * distance, 0), 2))] for height in half_row_heights)
        label = f"{sign * limit:+g}" if distance == rows_per_sign - 1 else ""
        return Text.assemble(_render_axis(label), (cells.ljust(width), "green" if sign > 0 else "red"))

    positive_rows = [render_row(distance, 1) for distance in reversed(range(rows_per_sign))]
    negative_rows = [render_row(distance, -1) for distance in range(rows_per_sign)]
    return positive_rows + negative_rows


def render_line_chart(
    values: Series, low: float, high: float, row_count: int, width: int, gridlines: Mapping[int, tuple[str, str]]
) -> list[Text]:
    """Return a line chart in which `high` and `low` are at the centers of the top and bottom rows.

    `gridlines` maps a row index to the label and style of a horizontal line on that row.
    """
    cells = [[("╌", gridlines[row][1]) if row in gridlines else (" ", "")] * width for row in range(row_count)]
    glyph_count = len(_LINE_GLYPHS)
    for column, value in enumerate(values):
        if value is not None:
            rows_from_top = (high - value) / (high - low) * (row_count - 1) + 0.5
            position = min(max(int(rows_from_top * glyph_count), 0), row_count * glyph_count - 1)
            row, glyph_index = divmod(position, glyph_count)
            cells[row][column] = (_LINE_GLYPHS[glyph_index], "bold cyan")
    labels = {0: f"{high:+.2g}", row_count - 1: f"{low:+.2g}"} | {row: label for row, (label, _) in gridlines.items()}
    return [Text.assemble(_render_axis(labels.get(row, "")), *cells[row]) for row in range(row_count)]


def _render_axis(label: str) -> tuple[str, str]:
    return f"{label:>{AXIS_WIDTH - 2}} {'┤' if label else '│'}", "dim"
