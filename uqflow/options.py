"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

StudyPath = Annotated[
    Path, typer.Argument(metavar="STUDY", help="The study file, or a folder with a study.yaml.")
]


class Changed(StrEnum):
    reuse = "reuse"
    rerun = "rerun"
    check = "check"


def _interval(text: str) -> float:
    from uqcore.settings import seconds

    try:
        length = float(text if text.replace(".", "", 1).isdecimal() else seconds(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not 1 <= length <= 10**8:
        raise typer.BadParameter(f"expected from 1 s to 3 years, not '{text}'")
    return length


ChangedOption = Annotated[
    Changed | None,
    typer.Option(
        help="If the simulator has changed: reuse the earlier runs, rerun them, or check a few "
        "and reuse the rest if those agree."
    ),
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, max=10_000, metavar="N", help="The most runs at once.")
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        metavar="WHERE",
        help="Where to make the runs: local, slurm, pbs, sge or lsf; a Dask scheduler's address; "
        "or a file with a `cluster` section.",
    ),
]
CronOption = Annotated[
    str | None, typer.Option(metavar="EXPR", help="When to update it, such as '0 6 * * *'.")
]
IntervalOption = Annotated[
    float | None,
    typer.Option(
        parser=_interval,
        metavar="SECONDS",
        help="The time between two updates: seconds, or a duration such as 15m or 2h.",
    ),
]
TimezoneOption = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The schedule's time zone, such as Europe/Oslo; else UTC."),
]
HurryOption = Annotated[
    bool,
    typer.Option("--hurry", help="Keep every worker busy in a search, at the price of more runs."),
]
