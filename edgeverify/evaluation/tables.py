"""Text and TSV input, tolerant of the byte order marks, delimiters and quoting that spreadsheets write."""

import csv
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from edgeverify.common.errors import EdgeVerifyError

_MAX_RECORD_LENGTH = 10_000


def read_lines(path: Path) -> list[str]:
    """Return the lines of the UTF-8 file at `path`, without line terminators."""
    try:
        return path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise EdgeVerifyError(f"{path} is not UTF-8 text: save it again as UTF-8.") from None
    except OSError as error:
        raise EdgeVerifyError(f"Cannot read {path}: {error.strerror}.") from None


def read_records(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location for error messages and the stripped text of each line, except blank lines and comments."""
    for line_number, line in enumerate(read_lines(path), 1):
        if len(line) > _MAX_RECORD_LENGTH:
            raise EdgeVerifyError(f"{path}, line {line_number} is longer than {_MAX_RECORD_LENGTH} characters.")
        if (text := line.strip()) and text.split()[0] != "#":  # a spreadsheet's `#N/A` is not a comment
            yield f"{path}, line {line_number}", text


def find_listed_file(directory: Path, name: str) -> Path | None:
    """Return the absolute path of the file `name` in `directory`, in either Unicode form, or None if there is none."""
    paths = (directory / text for text in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))))
    return next((path.absolute() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (never raises)


def read_table(path: Path, required_columns: tuple[str, ...]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each non-blank row as its location for error messages and a mapping from lowercase column name to cell.

    Every column in `required_columns` must be present in the header and non-empty in every row.
    """
    lines = [(line_number, line) for line_number, line in enumerate(read_lines(path), 1) if line.strip('\t;, "')]
    delimiter = max("\t;,", key=lines[0][1].count) if lines else "\t"
    rows = [[cell.strip() for cell in row] for row in csv.reader((line for _, line in lines), delimiter=delimiter)]
    header = [name.lower() for name in rows[0]] if rows else []
    if missing_columns := [name for name in required_columns if name not in header]:
        raise EdgeVerifyError(
            f"{path} has no `{missing_columns[0]}` column: its first line must name {', '.join(required_columns)}."
        )
    if len(rows) != len(lines):
        raise EdgeVerifyError(f"{path} has a quotation mark that is not closed on its line.")
    for (line_number, _), cells in zip(lines[1:], rows[1:], strict=True):
        location = f"{path}, line {line_number}"
        row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if empty_columns := [name for name in required_columns if not row[name]]:
            raise EdgeVerifyError(f"{location}: `{empty_columns[0]}` is empty.")
        if "profile" in row:  # editors save an accented letter in either composed or decomposed form
            row["profile"] = unicodedata.normalize("NFC", row["profile"])
        yield location, row
