"""Rows as aligned text, CSV or JSON."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from warplens.report.wording import printable

Rows = Iterable[Sequence[Any]]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return (
        ""
        if value is None
        else f"{value:.4g}"
        if isinstance(value, float)
        else printable(str(value))
    )


def write_aligned(columns: Sequence[str], rows: Rows, file: TextIO) -> None:
    values = list(rows)
    numeric = [any(_is_number(row[i]) for row in values) for i in range(len(columns))]
    cells = [list(map(_shown, row)) for row in (columns, *values)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells if columns else ():
        padded = (
            c.rjust(w) if n else c.ljust(w) for c, w, n in zip(row, widths, numeric, strict=True)
        )
        print("  ".join(padded).rstrip(), file=file)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(columns: Sequence[str], rows: Rows, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_inert, row) for row in rows)


def write_json(columns: Sequence[str], rows: Rows, file: TextIO) -> None:
    """A list of objects, one on each line. Null values are left out."""
    file.write("[")
    for position, row in enumerate(rows):
        record = {
            name: value for name, value in zip(columns, row, strict=True) if value is not None
        }
        file.write(f"{',' * bool(position)}\n{json.dumps(record, default=str)}")
    file.write("\n]\n")


WRITERS = {"text": write_aligned, "csv": write_csv, "json": write_json}
