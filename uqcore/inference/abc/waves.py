"""The waves of data sets that each ABC method proposes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from uqcore.arrays import Array
from uqcore.inference.abc.data_sets import DataSets
from uqcore.inference.abc.proposals import Kernels
from uqcore.inference.abc.samplers import (
    accept,
    chain_tolerance,
    next_generation,
    propose_step,
    start_chains,
)
from uqcore.inference.abc.slgp import DistanceField, usual_tolerance
from uqcore.inference.abc.weights import FEWEST_ACCEPTED

Method = Literal["sequential", "rejection", "mcmc", "slgp"]
FEWEST_DATA_SETS = 40  # whose nearer half is twice `FEWEST_ACCEPTED`
# The share of the budget that is drawn from the prior, and the number of waves after that. More
# waves adapt better, but each waits for its slowest run. Chains need many steps, and an emulator
# needs runs all over the prior.
_SCHEDULES = {"sequential": (0.12, 9), "rejection": (1.0, 1), "mcmc": (0.2, 24), "slgp": (0.4, 4)}
_FEWEST_WITHIN = 3  # data sets: with fewer, the emulator's lower tail is only its prior's
_SMALLEST_WAVE = 20  # a smaller one would hardly change the next proposal

Proposal = tuple[Array, Kernels | None, dict[str, Array]]


def wave_size(method: Method, budget: int, made: int) -> tuple[int, bool]:
    """Return the size of the next wave in data sets, and whether it should come from the prior."""
    share, waves = _SCHEDULES[method]
    first, left = min(budget, max(FEWEST_DATA_SETS, round(share * budget))), budget - made
    if not made or method == "rejection":
        return first - made, True
    size = max(_SMALLEST_WAVE, -(-(budget - first) // waves))
    # A remainder of under half a wave joins this one.
    return (left if left < 1.5 * size else size), False


@dataclass(frozen=True)
class WaveChooser:
    """The data sets so far, from which the next are chosen."""

    data_sets: DataSets
    distance: Array
    tolerance: float | None
    spent: float
    """The share of the budget that has been used."""
    rng: np.random.Generator

    def propose(self, method: Method, count: int) -> Proposal:
        if np.isfinite(self.distance).sum() < 2 * FEWEST_ACCEPTED:
            return from_prior(self.data_sets, count, self.rng)
        return {"sequential": self._sequential, "mcmc": self._mcmc, "slgp": self._slgp}[method](
            count
        )

    def _sequential(self, count: int) -> Proposal:
        data_sets, floor = self.data_sets, self.tolerance or 0.0
        ranking = data_sets.rank(self.distance, floor)
        v, kernels = next_generation(
            data_sets.coordinates,
            data_sets.v,
            ranking,
            count,
            self.rng,
            tolerance=floor,
            progress=self.spent,
        )
        return v, kernels, {}

    def _slgp(self, count: int) -> Proposal:
        field = DistanceField.fit(
            self.data_sets.coordinates, self.data_sets.v, self.distance, self.rng
        )
        tolerance = slgp_tolerance(self.distance, self.tolerance)
        return field.next_parameters(tolerance, count, self.rng), None, {"chosen": np.ones(1)}

    def _mcmc(self, count: int) -> Proposal:
        """Settle the chains' last step, whose runs are now known, and propose the next."""
        v, coordinates = self.data_sets.v, self.data_sets.coordinates
        last = self.data_sets.batches[-1]
        tolerance = chain_tolerance(self.distance, self.tolerance or 0.0)
        moves = np.zeros(0, bool)
        if last.notes and "states" in last.notes and len(last.v) == len(last.notes["chains"]):
            states, chains = last.notes["states"].copy(), last.notes["chains"].astype(int)
            # A chain that a falling tolerance has left outside takes any step towards it.
            limit = np.maximum(tolerance, self.distance[KDTree(v).query(states[chains])[1]])
            new = self.distance[-len(chains) :]
            moves = accept(coordinates, states[chains], last.v, new, limit, self.rng)
            states[chains[moves]] = last.v[moves]
            states = np.resize(states, (max(count, len(states)), v.shape[1]))
        else:
            states = v[start_chains(self.distance, tolerance, max(count, _SMALLEST_WAVE), self.rng)]
        step = propose_step(coordinates, states, count, self.rng)
        notes = {
            "states": states,
            "chains": step.chains.astype(float),
            "moves": moves.astype(float),
        }
        return step.v, step.kernels, notes


def from_prior(data_sets: DataSets, count: int, rng: np.random.Generator) -> Proposal:
    """Draw from the prior, evenly. Any leading part of the wave is a sample of it too."""
    u = qmc.Halton(len(data_sets.coordinates.space), rng=rng).random(count)
    return data_sets.coordinates.from_unit(u), None, {}


def slgp_tolerance(distance: Array, asked: float | None) -> float:
    """Return the tolerance asked for, unless too few data sets are within it to place the tail."""
    if asked is None:
        return usual_tolerance(distance)
    return max(asked, float(np.sort(distance[np.isfinite(distance)])[:_FEWEST_WITHIN][-1]))
