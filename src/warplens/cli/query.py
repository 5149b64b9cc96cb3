"""`warplens query`."""

from __future__ import annotations

from typing import Annotated

import typer

from warplens.cli.output import OutputFile, ProfilePath, TableFormat, destination


def query(
    path: ProfilePath,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB's dialect. Try: SHOW TABLES")],
    format_: Annotated[TableFormat, typer.Option("--format")] = TableFormat.text,
    output: OutputFile = None,
) -> None:
    """Ask a stored profile a question in SQL."""
    from warplens.analysis import views
    from warplens.profile.reader import Profile
    from warplens.report.tables import WRITERS

    with destination(output) as file, views.query(Profile(path), sql) as result:
        WRITERS[format_](result.columns, result.rows, file)
