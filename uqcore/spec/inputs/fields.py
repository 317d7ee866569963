"""Vector and field inputs: how their values are correlated."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator
from scipy.spatial.distance import cdist

from uqcore.arrays import Array, blocks
from uqcore.errors import InputError
from uqcore.settings import Settings

MAX_ELEMENTS = 10_000
_NUGGET = 1e-6  # keeps the matrix of a smooth kernel, or of two values at one place, invertible


class FieldCorrelation(Settings):
    """The correlation of a field's normal scores: one kernel, with its length l, at distance d."""

    exponential: PositiveFloat | None = None
    """exp(-d / l), for a rough field."""
    matern32: PositiveFloat | None = None
    """(1 + r) exp(-r), where r = √3 d / l."""
    matern52: PositiveFloat | None = None
    """(1 + r + r² / 3) exp(-r), where r = √5 d / l."""
    gaussian: PositiveFloat | None = None
    """exp(-(d / l)²), for a very smooth field."""

    @model_validator(mode="after")
    def _has_one_kernel(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"expected exactly one of {', '.join(type(self).model_fields)}")
        return self

    def at(self, distance: Array) -> Array:
        if self.matern32:
            r = np.sqrt(3) * distance / self.matern32
            return (1 + r) * np.exp(-r)
        if self.matern52:
            r = np.sqrt(5) * distance / self.matern52
            return (1 + r + r**2 / 3) * np.exp(-r)
        if self.gaussian:
            return np.exp(-np.minimum((distance / self.gaussian) ** 2, 60))
        return np.exp(-np.minimum(distance / (self.exponential or 1), 60))

    def fill(self, matrix: Array, places: Array) -> None:
        """Write the correlations between `(n, axes)` places into an `(n, n)` matrix."""
        for rows in blocks(len(places), len(places)):
            matrix[rows] = (1 - _NUGGET) * self.at(cdist(places[rows], places))
        np.fill_diagonal(matrix, 1)


def with_fields(
    between: Array | None, size: int, fields: Sequence[tuple[slice, FieldCorrelation, Array]]
) -> Array | None:
    """Add each field's block to the correlation matrix of the other inputs."""
    if not fields:
        return between
    matrix = np.eye(size) if between is None else between
    for columns, correlation, places in fields:
        if np.count_nonzero(matrix[columns]) > len(places):
            raise InputError("An element of a field cannot also be listed under `correlations`.")
        correlation.fill(matrix[columns, columns], places)
    return matrix
