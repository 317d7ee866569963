"""What a result stores of the readings that were left out as outliers, and says of them."""

from collections.abc import Iterator, Mapping
from typing import TypedDict

from uqcore.inference.observations.outliers import Outliers
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.wording import counted, decimals, exact, listing

_NAMED, _LISTED = 3, 200  # rows: in a sentence, and in the table


class Outlier(TypedDict):
    """`score` is its miss in the errors' sd, and `systematic` is said of its output's outliers.
    `side` is as in `Observed`."""

    output: str
    origin: str
    value: float
    side: int
    score: float
    systematic: bool


def outliers_record(problem: Problem, found: Mapping[str, Outliers]) -> list[Outlier] | None:
    record: list[Outlier] = []
    for name, each in found.items():
        rows = problem.observations[name]
        record += [
            Outlier(
                output=name,
                origin=rows.origin[row],
                value=float(rows.values[row]),
                side=int(rows.side[row]),
                score=float(score),
                systematic=each.are_systematic,
            )
            for row, score in zip(each.rows, each.scores, strict=True)
        ]
    return record or None


def outlier_doubts(record: list[Outlier] | None) -> Iterator[Doubt]:
    for name in dict.fromkeys(each["output"] for each in record or () if each["systematic"]):
        count = sum(each["output"] == name for each in record or ())
        yield Doubt(
            Kind.MISFIT,
            f"{count} readings of {name} were left out as outliers. They are too many, or too "
            "much alike, for chance slips: the simulator may miss something there.",
            "Correct or remove those rows if they are wrong. If they are right, set "
            "`observations.outliers: keep`.",
        )


def _as_written(outlier: Outlier) -> str:
    sign = {-1: "<", 0: "", 1: ">"}[outlier["side"]]
    return f"{sign}{exact(outlier['value'])}"


def summarise_outliers(record: list[Outlier] | None) -> Summary:
    if not record:
        return Summary()
    words = [f"{each['output']} = {_as_written(each)} ({each['origin']})" for each in record]
    warning = (
        f"Left out as {counted(len(record), 'outlier')}, which no fit to the other readings "
        f"explains: {listing(words, _NAMED)}. Check the file, or set `observations.outliers: keep`."
    )
    rows = [
        [each["output"], each["origin"], _as_written(each), decimals(each["score"], 1)]
        for each in record[:_LISTED]
    ]
    header = ["output", "where", "reading", "too high by, in the errors' sd"]
    return Summary(warnings=[warning], tables=[Table("Outliers", header, rows)])
