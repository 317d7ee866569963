"""The joint posterior of the parameters and of every output's errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from uqcore.arrays import Array, Seed
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors, between, is_uncertain
from uqcore.inference.calibration.likelihood import MOST_DENSE, Likelihood, affordable
from uqcore.inference.calibration.response import MOST_ANCHORS, Response, respond
from uqcore.sampling.tempering import Target, temper
from uqcore.space import Space

SNAPSHOTS = 64
"""How many values of θ the anchors are fitted to."""
_PILOT_PARTICLES, _PILOT_SITES = 300, 120  # few, since a pilot only says roughly where to look
_LEEWAY = 5  # times a pilot's length either way, as it saw only some of the sites


@dataclass(frozen=True)
class Posterior:
    """Scores z hold θ, then each output's errors, then each output's emulator variances."""

    prior: Space
    outputs: Sequence[Likelihood]

    @property
    def target(self) -> Target:
        passive = sum(len(output.dof) for output in self.outputs)
        active = len(self.prior) + sum(output.priors.size for output in self.outputs)
        return Target(self.log_likelihood, active + passive, passive, self._allowed)

    def _allowed(self, z: Array) -> Array:
        d = len(self.prior)
        return np.hstack([self.prior.allowed_scores(z[:, :d]), z[:, d:]])

    def theta(self, z: Array) -> Array:
        return self.prior.unconstrained.from_unit(ndtr(z[..., : len(self.prior)]))

    def errors(self, z: Array) -> list[Errors]:
        sizes = [o.priors.size for o in self.outputs] + [len(o.dof) for o in self.outputs]
        parts, count = np.split(z[:, len(self.prior) :], np.cumsum(sizes), 1), len(self.outputs)
        return [o.errors(parts[k], parts[count + k]) for k, o in enumerate(self.outputs)]

    def log_likelihood(self, z: Array) -> Array:
        theta = self.theta(z)
        total = np.sum([o(theta, e) for o, e in zip(self.outputs, self.errors(z), strict=True)], 0)
        return np.where(self.prior.allows(theta), total, -np.inf)

    def watched(self, z: Array) -> Array:
        """Return what must converge: θ in its own units, and the scores of the errors."""
        return np.concatenate([self.theta(z), z[..., len(self.prior) : self.target.active]], -1)


def prepare(prior: Space, outputs: Sequence[Likelihood], *, rng: Seed) -> Posterior:
    """Return the posterior, with the approximations that large sets of observations need.

    A pilot posterior from a subset of the sites shows where anchors that stand in for many
    settings must be accurate, how noisy the runs are there, and the ratios of several lengths
    that must move together.
    """
    rng = np.random.default_rng(rng)
    local = [_is_local(output.response, prior) for output in outputs]
    tied = [len(o.sites) > MOST_DENSE and o.priors.free_lengths > 1 for o in outputs]
    outputs = list(outputs)
    if any(local) or any(tied):
        pilot = Posterior(prior, [_thinned(output, rng) for output in outputs])
        z = rng.permutation(temper(pilot.target, _PILOT_PARTICLES, rng=rng).z)
        for k, (output, errors) in enumerate(zip(outputs, pilot.errors(z), strict=True)):
            if local[k]:
                theta, sites = pilot.theta(z[:SNAPSHOTS]), output.sites
                code = output.response.code.near(theta)
                cells = code.cells(sites.controls, sites.coords, sites.spans)
                output = replace(output, response=respond(code, cells, theta, rng))
            outputs[k] = (
                replace(output, priors=_shaped(output.priors, errors)) if tied[k] else output
            )
    return Posterior(prior, [replace(o, priors=affordable(o.priors, o.sites)) for o in outputs])


def _is_local(response: Response, prior: Space) -> bool:
    """Say whether a response holds only near some values of θ."""
    settings, theta = response.cells.settings, prior.sample(SNAPSHOTS, rng=0)
    return len(settings) > MOST_ANCHORS or response.code.noise_varies(theta, settings)


def _thinned(output: Likelihood, rng: np.random.Generator) -> Likelihood:
    code, cells = output.response.code, output.response.cells
    settings = rng.permutation(len(cells.settings))[:MOST_ANCHORS]
    sites = output.sites.take(
        rng.permutation(np.flatnonzero(np.isin(cells.setting, settings)))[:_PILOT_SITES]
    )
    cells = code.cells(sites.controls, sites.coords, sites.spans)
    response = respond(code, cells, np.empty((0, 0)), rng)
    return replace(output, sites=sites, response=response)


def _shaped(priors: ErrorPriors, pilot: Errors) -> ErrorPriors:
    """Centre the lengths' priors where a pilot found them, which sets their ratios."""
    middles = zip(priors.lengths, np.median(pilot.lengths, axis=0), strict=True)
    lengths = [between(x / _LEEWAY, _LEEWAY * x) if is_uncertain(p) else p for p, x in middles]
    return replace(priors, lengths=lengths)
