"""The `correlations` section, and the Gaussian copula that it describes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, ValidationInfo
from scipy import stats

from uqcore.arrays import Array
from uqcore.errors import InputError, SettingError, suggest
from uqcore.inputs import Input
from uqcore.settings import locate
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.values.accounts import account_of

_ROUNDING = 1e-6
Correlation = tuple[str, str, Annotated[float, Field(gt=-1, lt=1)]]


def from_matrix(given: object, info: ValidationInfo) -> object:
    """Turn the name of a file that holds a matrix into the list of its pairs."""
    if not isinstance(given, str):
        return given
    names = (info.context or {}).get("inputs", [])
    table = read_table(locate(Path(given), info), names)
    columns = {name: column for name in names if (column := table.find(name)) is not None}
    order, labelled = sorted(columns, key=columns.__getitem__), 0 not in columns.values()
    if len(table.header) - labelled != len(order) or len(table) != len(order):
        raise InputError(
            f"{table.name}: expected a row and a column for each of some inputs, under their "
            f"names, not {len(table)} rows under {', '.join(table.header):.200}"
        )
    rows = list(range(len(order)))
    if labelled:
        labels = [table.text(row, 0) for row in rows]
        by_label = replace(table, header=labels, columns=list(np.arange(len(rows))[:, None]))
        rows = [by_label.require(name) for name in order]
    matrix = np.column_stack([table.numbers(columns[name], gaps=True)[rows] for name in order])
    for blank in (np.triu_indices_from(matrix, 1), np.tril_indices_from(matrix, -1)):
        if not np.nan_to_num(matrix[blank]).any():  # a triangle may be left empty, or zero
            matrix[blank] = matrix.T[blank]
    matrix = np.nan_to_num(np.where(np.isnan(matrix), matrix.T, matrix))
    expected = np.where(np.eye(len(order), dtype=bool), 1, matrix.T)
    for i, j in np.argwhere(abs(matrix - expected) > _ROUNDING):
        raise InputError(
            f"{table.place(rows[i], columns[order[j]])}: expected {expected[i, j]:g}. A matrix of "
            "correlations is symmetric, with 1 on its diagonal."
        )
    pairs = np.argwhere(np.triu(matrix, 1)).tolist()
    table.used.add(0)
    table.notes.append(f"Pairs that are correlated: {len(pairs)}. An empty pair counts as 0.")
    (info.context or {}).get("accounts", []).append(account_of(table))
    return [(order[i], order[j], float(matrix[i, j])) for i, j in pairs]


def correlation_matrix(
    inputs: Sequence[Input], stated: Sequence[Correlation], tables: Sequence[Mapping[str, Array]]
) -> Array | None:
    """Return the correlations of the inputs' normal scores, or None if all are 0.

    Each of the `tables` holds the samples of some inputs, row by row. What is stated overrides it.
    """
    if not (stated or tables):  # the matrix of a long vector would take most of a gigabyte
        return None
    names, matrix = [item.name for item in inputs], np.eye(len(inputs))
    for table in tables:
        columns = [names.index(name) for name in table]
        matrix[np.ix_(columns, columns)] = _of_rows(np.column_stack(list(table.values())))
    seen = set()
    for first, second, value in stated:
        i, j = (_column(name, inputs) for name in (first, second))
        if i == j:
            raise SettingError("correlations", f"'{first}' is paired with itself")
        if (pair := frozenset((i, j))) in seen:
            raise SettingError("correlations", f"'{first}' with '{second}' is given twice")
        seen.add(pair)
        matrix[i, j] = matrix[j, i] = value
    if not (linked := np.flatnonzero(np.count_nonzero(matrix, axis=0) > 1)).size:
        return None
    values, vectors = np.linalg.eigh(matrix[np.ix_(linked, linked)])
    if values[0] < 1e-9:
        involved = [names[i] for i in linked[abs(vectors[:, 0]) > 0.05]]
        raise SettingError(
            "correlations",
            f"those among {', '.join(involved)} contradict one another, or make one "
            "input a function of the others. A pair that is left out has correlation 0.",
        )
    return matrix


def _column(name: str, inputs: Sequence[Input]) -> int:
    names = [item.name for item in inputs]
    if name not in names:
        raise SettingError("correlations", f"'{name}' is no varying input. {suggest(name, names)}")
    if inputs[names.index(name)].levels:
        raise SettingError("correlations", f"'{name}' is categorical, so its levels have no order")
    return names.index(name)


def _of_rows(x: Array) -> Array:
    """Return the correlations in a sample, unless all of them are within chance of 0.

    Independent columns are taken as dependent once in 1,000 tables.
    """
    x = x[~np.isnan(x).any(1)]
    n, d = x.shape
    if d == 1 or n < 4 or not np.ptp(x, axis=0).all():
        return np.eye(d)
    matrix = np.corrcoef(stats.norm.ppf(stats.rankdata(x, axis=0) / (n + 1)).T)
    chance = np.tanh(stats.norm.isf(0.001 / (d * (d - 1))) / np.sqrt(n - 3))
    return matrix if np.abs(np.triu(matrix, 1)).max() > chance else np.eye(d)
