"""Where a verb's output goes."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TextIO

import typer

from warplens.errors import UsageError


class TableFormat(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


ProfilePath = Annotated[Path, typer.Argument(metavar="PROFILE", help="What `warplens run` wrote.")]
OutputFile = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="[default: standard output]")
]


@contextmanager
def destination(path: Path | None) -> Iterator[TextIO]:
    """A file is written only once all its text is ready, so an error leaves an old one whole."""
    if path is None or str(path) == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        yield sys.stdout
        return
    yield (text := io.StringIO())
    try:
        path.write_text(text.getvalue(), encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give -o another place.") from None
