"""An emulator that is one of two others, on either side of an uncertain edge."""

import numpy as np

from uqcore.arrays import Array, Seed, blocks
from uqcore.emulators.base import Draws, State
from uqcore.emulators.gp.mixture import MixedEmulator, Part
from uqcore.emulators.regimes.gate import Gate


class SplitEmulator(MixedEmulator):
    """`inside` where the gate is positive, and `beside` elsewhere. The three are independent."""

    def __init__(self, gate: Gate, inside: MixedEmulator, beside: MixedEmulator) -> None:
        self.gate, self.inside, self.beside = gate, inside, beside
        self.runs = inside.runs.whole
        self.limits = (
            min(inside.limits[0], beside.limits[0]),
            max(inside.limits[1], beside.limits[1]),
        )

    @property
    def dof(self) -> float:
        return max(self.inside.dof, self.beside.dof)

    @property
    def noise_variance(self) -> float:
        share = np.mean(self.gate.signs > 0)
        return float(share * self.inside.noise_variance + (1 - share) * self.beside.noise_variance)

    def _chance(self, x: Array) -> Array:
        return self.gate.chance(self.runs.scaling(x))

    def noise_at(self, x: Array) -> Array:
        p = self._chance(self.runs.points(x))
        return p * self.inside.noise_at(x) + (1 - p) * self.beside.noise_at(x)

    def mean(self, x: Array) -> Array:
        p, beside = self._chance(self.runs.points(x)), self.beside.mean(x)
        return np.clip(beside + p * (self.inside.mean(x) - beside), *self.limits)

    def parts(self, x: Array) -> list[Part]:
        return parted(self._chance(x), self.inside.parts(x), self.beside.parts(x))

    def left_out_parts(self) -> list[Part]:
        p = self.gate.left_out_chance(self.runs.scaling(self.runs.x))
        return parted(p, self.inside.left_out_parts(), self.beside.left_out_parts())

    def joint(self, x: Array) -> tuple[Array, Array]:
        x = self.runs.points(x, sets=True)
        (inside, first), (beside, second) = self.inside.joint(x), self.beside.joint(x)
        if not x.size:
            return inside, first
        n, points = x.shape[-2], x.reshape(-1, x.shape[-1])
        p, unit = self._chance(points).reshape(-1, n), self.runs.scaling(points)
        sets, within = unit.reshape(len(p), n, -1), np.empty((len(p), n, n))
        for some in blocks(len(p), n * max(n, len(self.gate.signs))):
            within[some] = self.gate.covariance(sets[some], p[some])
        chance, sides, step = p.reshape(inside.shape), within.reshape(first.shape), inside - beside
        # For y = s f + (1 - s) g: Cov = E[ss'] C_f + E[(1 - s)(1 - s')] C_g + Cov(s, s') ΔΔ'.
        covariance = (_outer(chance) + sides) * first + (_outer(1 - chance) + sides) * second
        return np.clip(beside + chance * step, *self.limits), covariance + sides * _outer(step)

    def draws(self, count: int, *, rng: Seed) -> Draws:
        rng = np.random.default_rng(rng)
        positive = self.gate.draws(count, rng)
        inside, beside = self.inside.draws(count, rng=rng), self.beside.draws(count, rng=rng)
        return lambda x: np.where(
            positive(self.runs.scaling(self.runs.points(x))), inside(x), beside(x)
        )

    def state(self) -> State:
        pieces = {"inside": self.inside.state(), "beside": self.beside.state()}
        return {"kind": "split", "gate": self.gate.state()} | pieces


def parted(p: Array, inside: list[Part], beside: list[Part]) -> list[Part]:
    """Return the parts of both sides, where the first has the probability `p`."""
    sides = ((p, inside), (1 - p, beside))
    return [part._replace(weight=share * part.weight) for share, parts in sides for part in parts]


def _outer(a: Array) -> Array:
    return a[..., :, None] * a[..., None, :]
