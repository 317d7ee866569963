"""The posterior of specimens, and the normal distribution that its tangents give it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqcore.arrays import Array, Indices, blocks
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.observations.outliers import Misses
from uqcore.inference.specimens.population import CENTRE_SD, Population
from uqcore.inference.specimens.readings import SpecimenReadings
from uqcore.inference.specimens.tangents import Tangent

_AT_ONCE = 4  # draws, each of which holds every row times every column
_JITTER = 1e-12  # of a precision, for rounding. It changes only the moves, not what they sample


def errors_of(
    population: Population, outputs: Sequence[SpecimenReadings], sizes: Array
) -> list[Errors]:
    """The scores `sizes` hold the population's unknowns, and then those of each output's errors."""
    ends = np.cumsum([population.size, *(each.priors.size for each in outputs)])
    parts, none = np.split(sizes, ends, axis=1)[1:], np.ones((len(sizes), 0))
    return [each.priors.errors(z, none) for each, z in zip(outputs, parts, strict=False)]


@dataclass(frozen=True)
class Given:
    """What follows from n values of the sizes: T, the errors, and a normal posterior of the rest.

    The latent b are N(mean, (R'R)⁻¹). Given b, a specimen's η is S'(pull - link b + e), for
    standard normal e.
    """

    root: Array  # (n, p, p), T
    noise: Array  # (n, outputs)
    bases: Array  # (n, the sum over outputs of places × knots)
    mean: Array  # (n, q)
    precision_root: Array  # (n, q, q), R
    inverse_root: Array  # (n, q, q), R⁻¹
    spread: Array  # (n, specimens, p, p), S'
    own_precision_root: Array  # (n, specimens, p, p), S'⁻¹
    link: Array  # (n, specimens, p, q)
    pull: Array  # (n, specimens, p)
    log_volume: Array  # (n,), of the map from standard scores to b and η
    log_evidence: Array  # (n,), of the linear model

    def latent(self, e: Array) -> Array:
        return self.mean + np.matvec(self.inverse_root, e)

    def own(self, latent: Array, e: Array) -> Array:
        return np.matvec(self.spread, self.pull - np.matvec(self.link, latent[:, None]) + e)

    def scores(self, latent: Array, own: Array) -> tuple[Array, Array]:
        """Invert `latent` and `own`."""
        e = np.matvec(self.own_precision_root, own) + np.matvec(self.link, latent[:, None])
        return np.matvec(self.precision_root, latent - self.mean), e - self.pull


@dataclass(frozen=True)
class SpecimenModel:
    """Its unknowns are the sizes, the latent b, and each specimen's η. All are standard normal.

    b holds the common inputs' scores and the population's centre, and then for each output the
    weights of its shared errors and of its discrepancy.
    """

    population: Population
    specimens: int
    tangents: Sequence[Tangent]
    tilt: Array | None = None
    """A slope in each specimen's own scores, `(specimens, p)`, that the linear model is given."""

    def centred(self, sizes: Array, latent: Array, own: Array) -> "SpecimenModel":
        """Tilt it until, given the rest, each specimen has the mean that it has in some draws.

        A skewed posterior is not centred where its tangent says. That is little in one specimen,
        but among hundreds it would pass for a discrepancy.
        """
        tilts = []
        for rows in blocks(len(sizes), 1, elements=_AT_ONCE):
            given = self.given(sizes[rows])
            e = given.scores(latent[rows], own[rows])[1]
            # A slope t on a specimen's scores adds L⁻¹T't to its pull.
            pull = np.matvec(given.own_precision_root.mT, e)
            # Only the readings' share of the precision, I - (L L')⁻¹, can be skewed. The rest of
            # the pull is chance, which a narrow population would magnify.
            pull -= np.matvec(given.spread @ given.spread.mT, pull)
            tilts.append(pull @ np.linalg.inv(given.root))
        return replace(self, tilt=np.concatenate(tilts).mean(0))

    @property
    def outputs(self) -> list[SpecimenReadings]:
        return [each.readings for each in self.tangents]

    @cached_property
    def columns(self) -> list[Indices]:
        """For each output, the positions of its own weights in b."""
        counts = [t.shared.shape[1] + len(t.readings.knots) for t in self.tangents]
        ends = np.cumsum([len(self.population.prior), *counts])
        return np.split(np.arange(ends[-1]), ends[:-1])[1:]

    @property
    def latent_size(self) -> int:
        return len(self.population.prior) + sum(map(len, self.columns))

    def given(self, sizes: Array) -> Given:
        """Integrate out each specimen's η, and then b, from the linear model y = X b + B T η."""
        population, n, q = self.population, len(sizes), self.latent_size
        p, root = len(population.own), population.root(sizes)
        errors = errors_of(population, self.outputs, sizes)
        bases = [each.basis(e) for each, e in zip(self.outputs, errors, strict=True)]
        # With the rows in units of their errors, and y as the last column of X: X'X, B'B and B'X.
        xx, log_evidence = np.zeros((n, q + 1, q + 1)), np.zeros(n)
        bx = np.zeros((n, self.specimens, p, q + 1))
        for each, own, basis, e in zip(self.tangents, self.columns, bases, errors, strict=True):
            variance = each.variance(e.noise) + each.unexplained
            x = self._design(each, basis) / np.sqrt(variance)[:, :, None]
            b = x[:, :, len(population.common) : len(population.prior)] / CENTRE_SD
            at, starts = np.r_[: len(population.prior), own, q], each.readings.starts
            present = each.readings.specimen[starts]
            sums = np.add.reduceat(b[:, :, :, None] * x[:, :, None], starts, axis=1)
            xx[:, at[:, None], at] += x.mT @ x
            bx[np.ix_(np.arange(n), present, np.arange(p), at)] += sums
            log_evidence -= np.log(variance[:, ~each.readings.is_out]).sum(1) / 2
        if self.tilt is not None:
            centre = slice(len(population.common), len(population.prior))
            bx[..., q] += self.tilt
            xx[:, centre, q] += CENTRE_SD * self.tilt.sum(0)
        bb = bx[..., len(population.common) : len(population.prior)] / CENTRE_SD
        # Each η has the precision I + T'B'B T = L L', and takes W'W from X'X, for W = L⁻¹T'B'X.
        turned = root.mT[:, None]
        lower = np.linalg.cholesky(np.eye(p) + turned @ bb @ turned.mT * (1 + _JITTER * np.eye(p)))
        inverse = np.linalg.inv(lower)
        w = inverse @ turned @ bx
        jitter = 1 + _JITTER * np.einsum("nii->ni", xx)[:, :q, None]
        xx -= w.reshape(n, -1, q + 1).mT @ w.reshape(n, -1, q + 1)
        upper = np.linalg.cholesky(xx[:, :q, :q] + jitter * np.eye(q), upper=True)
        inverse_upper = np.linalg.inv(upper)
        explained = np.matvec(inverse_upper.mT, xx[:, :q, q])
        log_volume = -np.log(np.einsum("nii->ni", upper)).sum(1)
        log_volume -= np.log(np.einsum("nsii->nsi", lower)).sum((1, 2))
        return Given(
            root=root,
            noise=np.column_stack([e.noise for e in errors]),
            bases=np.hstack([basis.reshape(n, -1) for basis in bases]),
            mean=np.matvec(inverse_upper, explained),
            precision_root=upper,
            inverse_root=inverse_upper,
            spread=inverse.mT,
            own_precision_root=lower.mT,
            link=w[..., :q],
            pull=w[..., q],
            log_volume=log_volume,
            log_evidence=log_evidence + log_volume - (xx[:, q, q] - (explained**2).sum(1)) / 2,
        )

    def _design(self, each: Tangent, basis: Array) -> Array:
        """Return an output's `(n, m, ...)` columns of X, and then its misses, after the turn."""
        (slopes, shared, misses, rows), (n, places, knots) = each.turned, basis.shape
        common, own = self.population.common, self.population.own
        fixed = np.hstack([slopes[:, common], CENTRE_SD * slopes[:, own], shared])
        x = np.empty((n, len(misses), fixed.shape[1] + knots + 1))
        x[:, :, : fixed.shape[1]], x[:, :, -1] = fixed, misses
        patterns = rows @ basis.swapaxes(0, 1).reshape(places, n * knots)
        x[:, :, fixed.shape[1] : -1] = patterns.reshape(len(misses), n, knots).swapaxes(0, 1)
        return x

    def weights(self, output: int, latent: Array) -> list[Array]:
        """Return those of an output's shared errors, and those of its discrepancy."""
        return np.hsplit(latent[:, self.columns[output]], [self.tangents[output].shared.shape[1]])

    def offsets(self, given: Given, latent: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for each output, the `(n, m)` shared errors and discrepancies at its rows."""
        start = 0
        for k, each in enumerate(self.tangents):
            (places, place), knots = each.readings.places, len(each.readings.knots)
            basis = given.bases[:, start : (start := start + len(places) * knots)]
            shared, weights = self.weights(k, latent)
            gaps = np.matvec(basis.reshape(len(basis), len(places), knots), weights)
            yield shared @ each.shared.T, gaps[:, place]

    def log_likelihoods(self, given: Given, latent: Array, own: Array) -> Array:
        """Return each specimen's, by the emulator itself, as `(n, specimens)`."""
        theta = self.population.theta(self.population.scores(latent, given.root, own))
        allowed = self.population.prior.allows(theta.reshape(-1, theta.shape[2]))
        total = np.where(allowed.reshape(theta.shape[:2]), 0.0, -1e100)
        parts = zip(self.tangents, self.offsets(given, latent), given.noise.T, strict=True)
        for each, (shared, gaps), noise in parts:
            fitted, readings = each.readings.mean(theta) + shared + gaps, each.readings
            total[:, readings.specimen[readings.starts]] += each.log_likelihoods(fitted, noise)
        return total

    def misses(self, output: int, given: Given, latent: Array, own: Array) -> Iterator[Misses]:
        """Yield each specimen's readings as the population predicts them, at each draw."""
        each, population = self.tangents[output], self.population
        readings, sites = each.readings, each.readings.sites
        typical = population.scores(latent, given.root, np.zeros_like(own[:, :1]))[:, 0]
        offsets = sum(list(self.offsets(given, latent))[output])
        values = sites.values - each.level - typical @ each.slopes.T - offsets
        u = population.scores(latent, given.root, own)[0]
        levels = each.level + (each.slopes * u[readings.specimen]).sum(1)
        for rows, block in zip(readings.groups, each.blocks, strict=True):
            alone = replace(sites.take(rows), offsets=np.zeros((len(rows), 0)))
            spread = each.slopes[np.ix_(rows, population.own)] @ given.root
            noise = np.array([alone.covariance(sd) for sd in given.noise[:, output]])
            covariances = spread @ spread.mT + noise + block
            yield Misses(rows, values[:, rows], covariances, levels[rows], alone.side)

    def widening(self, sizes: Array) -> float:
        """Return by how much the emulator's error widens what is common, or a typical specimen."""
        exact = replace(self, tangents=[each.if_exact() for each in self.tangents])
        now, best, d = self.given(sizes), exact.given(sizes), len(self.population.prior)
        common = np.linalg.norm(now.inverse_root[:, :d], axis=2)
        common /= np.linalg.norm(best.inverse_root[:, :d], axis=2)
        own = np.linalg.det(now.spread) / np.linalg.det(best.spread)
        return float(
            max(1, np.median(common, axis=0).max(), np.median(own) ** (1 / now.pull.shape[2]))
        )
