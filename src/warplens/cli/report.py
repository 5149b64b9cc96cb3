"""`warplens report`."""

from __future__ import annotations

import json
import sys
from enum import StrEnum
from typing import Annotated

from typer import Option

from warplens.cli.output import OutputFile, ProfilePath, TableFormat, destination


class Breakdown(StrEnum):
    kernel = "kernel"
    launch = "launch"
    line = "line"
    block = "block"
    instruction = "instruction"
    opcode = "opcode"


def report(
    path: ProfilePath,
    format_: Annotated[TableFormat, Option("--format")] = TableFormat.text,
    by: Annotated[Breakdown | None, Option(help="A table with one row for each of these.")] = None,
    output: OutputFile = None,
) -> None:
    """Print a stored profile."""
    from warplens.analysis.summary import summarise
    from warplens.profile.reader import Profile

    profile = Profile(path)
    summary = summarise(profile)
    with destination(output) as file:
        if by or format_ is TableFormat.csv:
            from warplens.report.breakdown import write_breakdown

            write_breakdown(profile, summary, by or Breakdown.kernel, format_, file)
            if not summary.complete:
                print(
                    "warplens: this profile is incomplete; the plain report says why.",
                    file=sys.stderr,
                )
        elif format_ is TableFormat.json:
            from warplens.report.json_report import report_document

            print(json.dumps(report_document(summary), indent=1), file=file)
        else:
            from warplens.report.text import write_text

            write_text(summary, file, str(path), one_screen=False)
