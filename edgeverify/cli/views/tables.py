"""Plain-text tables."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len


def print_table(rows: Sequence[Sequence[str]], right_aligned_columns: Collection[int] = ()) -> None:
    """Print `rows` as aligned columns, one line for each row. Cells are literal text, never markup."""
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        widths = {cell: cell_len(cell) for cell in set(cells)}
        column_width = max(widths.values())
        justify = str.rjust if index in right_aligned_columns else str.ljust
        columns.append([justify(cell, len(cell) + column_width - widths[cell]) for cell in cells])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))
