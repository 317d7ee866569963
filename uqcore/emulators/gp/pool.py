"""The scalar emulator: a weighted pool of Student-t processes, which may hold just one."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import numpy as np

from uqcore.arrays import Array, Seed, blocks
from uqcore.emulators.base import Draws, State
from uqcore.emulators.gp.mixture import MixedEmulator, Part
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.model import Model, Structure
from uqcore.emulators.gp.process.paths import Paths
from uqcore.emulators.gp.training import Training
from uqcore.emulators.limits import UNLIMITED
from uqcore.emulators.predictions import FEWEST_DOF
from uqcore.errors import InputError
from uqcore.sampling.populations import resample

# Fourier features, shared among the members' draws by weight. Their time is in proportion, and the
# error of their variance falls as the square root.
_FREQUENCIES, _FEWEST_FREQUENCIES = 640, 64
_WORKING = 16  # about how many numbers each point needs beside its coordinates, to size a block
# Of the output's range. A piece that is a plane errs only by the rounding of its runs, which would
# otherwise count as a miss beside the real errors at the piece's edge.
_ROUNDING = 1e-8


class PooledEmulator(MixedEmulator):
    """A mixture of processes. `predict`, `joint` and `draws` all describe that one mixture."""

    def __init__(self, members: Sequence[Process], weights: Array, dof: float) -> None:
        self.members, self.weights, self._dof = members, weights, dof
        self.runs, self.limits = members[0].runs, members[0].runs.limits

    @property
    def dof(self) -> float:
        return self._dof

    @property
    def noise_variance(self) -> float:
        if not self.members[0].noisy:
            return 0.0
        return float(np.mean(self.noise_of(self.runs.scaled) * self.runs.relative_noise))

    def noise_at(self, x: Array) -> Array:
        x = self.runs.points(x)
        if not self.members[0].noisy:
            return np.zeros(len(x))
        scaled = np.zeros(len(x))
        if not all(member.transform.linear for member in self.members):
            scaled = ((self.mean(x) - self.runs.low) / self.runs.span).clip(0, 1)
        return self.noise_of(scaled) * self.runs.relative_noise_at(self.runs.scaling(x))

    def noise_of(self, scaled: Array) -> Array:
        """Return the noise's variance at scaled outputs: a transform divides it by its slope²."""
        noise = [m.noise * m.transform.slope(scaled) ** -2 for m in self.members]
        return self.runs.span**2 * (np.column_stack(noise) @ self.weights)

    def _unscaled(self, scaled: Array) -> Array:
        return np.clip(self.runs.low + self.runs.span * scaled, *self.limits)

    def mean(self, x: Array) -> Array:
        x = self.runs.points(x)
        mean = np.zeros(len(x))
        if self.limits[0] == self.limits[1]:
            return mean + self.limits[0]
        for rows in blocks(len(x), _WORKING + len(self.runs.scaling.owners)):
            at = x[rows], self.runs.scaling(x[rows])
            relative_noise = self.runs.relative_noise_at(at[1])
            for weight, member in zip(self.weights, self.members, strict=True):
                if member.straight:
                    mean[rows] += weight * member.output(member.mean(*at))
                else:
                    centre, variance = member.marginal(*at)
                    part = member.moments(
                        centre, variance + member.noise * relative_noise, self.dof
                    )
                    mean[rows] += weight * part[0]
        return self._unscaled(mean)

    def parts(self, x: Array) -> list[Part]:
        return self.parts_of(self._marginals(x))

    def left_out_parts(self) -> list[Part]:
        whole = self.runs.whole
        moments = np.empty((len(self.members), 2, len(whole.rows)))
        unseen = np.setdiff1d(whole.index, self.runs.index)
        moments[..., unseen] = self._marginals(whole.x[whole.rows[unseen]])
        moments[..., self.runs.index] = [member.leave_one_out() for member in self.members]
        return self.parts_of(moments[..., whole.position])

    def _marginals(self, x: Array) -> Array:
        """Return the members' means and variances with noise, as `(members, 2, n)`."""
        moments = np.empty((len(self.members), 2, len(x)))
        for rows in blocks(len(x), _WORKING + len(self.runs.scaling.owners)):
            unit = self.runs.scaling(x[rows])
            relative_noise = self.runs.relative_noise_at(unit)
            for part, member in zip(moments, self.members, strict=True):
                part[:, rows] = member.marginal(x[rows], unit)
                part[1, rows] += member.noise * relative_noise
        return moments

    def parts_of(self, moments: Iterable[Array]) -> list[Part]:
        """Return the parts, given each member's mean and variance."""
        each = zip(self.members, self.weights, moments, strict=True)
        least = 0.0 if self.runs.whole is self.runs else _ROUNDING**2
        return [Part(m, w * np.ones_like(a[0]), a[0], a[1] + least, self.dof) for m, w, a in each]

    def joint(self, x: Array) -> tuple[Array, Array]:
        """Return the mixture's moments. A transform is taken to leave correlations as they are."""
        x = self.runs.points(x, sets=True)
        *shape, n, d = x.shape
        mean, covariance = np.zeros((int(np.prod(shape)), n)), np.zeros((int(np.prod(shape)), n, n))
        sets = x.reshape(len(mean), n, d)
        for some in blocks(len(sets) if n else 0, n * max(n, len(self.runs.rows), d)):
            points = sets[some].reshape(-1, d)
            unit, means = self.runs.scaling(points), []
            relative_noise = self.runs.relative_noise_at(unit).reshape(-1, n)
            for weight, member in zip(self.weights, self.members, strict=True):
                centre, part = member.joint(points, unit, n)
                total = part.diagonal(axis1=1, axis2=2) + member.noise * relative_noise
                centre, variance = member.moments(centre, total, self.dof)
                # Rescale the member's covariance, (sets, n, n), to its variance in output units.
                stretch = self.runs.span * np.sqrt(weight * variance / total)
                part *= stretch[:, :, None]
                part *= stretch[:, None, :]
                covariance[some] += part
                means.append(centre)
            stacked = np.stack(means, axis=-1)
            mean[some] = stacked @ self.weights
            # A mixture's covariance is Σ w_k C_k + Σ w_k (m_k - m)(m_k - m)'.
            between = (stacked - mean[some, :, None]) * self.runs.span * np.sqrt(self.weights)
            covariance[some] += between @ between.mT
        return self._unscaled(mean).reshape(*shape, n), covariance.reshape(*shape, n, n)

    def draws(self, count: int, *, rng: Seed) -> Draws:
        if self.limits[0] == self.limits[1]:
            return lambda x: np.tile(self.mean(x), (count, 1))
        rng = np.random.default_rng(rng)
        owners = resample(self.weights, count, rng)
        # A Student-t process is a Gaussian one times sqrt((ν - 2) / χ²).
        scales = np.sqrt((self.dof - 2) / rng.chisquare(self.dof, count))
        groups = []
        for k in np.unique(owners).tolist():
            member, own = self.members[k], np.flatnonzero(owners == k)
            frequencies = max(_FEWEST_FREQUENCIES, round(_FREQUENCIES * self.weights[k]))
            groups.append((member, own, Paths(member, scales[own], frequencies, rng)))

        def evaluate(x: Array) -> Array:
            x = self.runs.points(x)
            values = np.empty((count, len(x)))
            for rows in blocks(len(x), count + len(self.runs.scaling.owners)):
                unit = self.runs.scaling(x[rows])
                relative_noise = self.runs.relative_noise_at(unit)[:, None]
                for member, own, paths in groups:
                    z, output = paths(x[rows], unit), member.output
                    sd = np.sqrt(member.noise * relative_noise)
                    # The mean over the noise, by the two-point Gauss rule.
                    y = (output(z - sd) + output(z + sd)) / 2 if member.noise else output(z)
                    values[own, rows] = self._unscaled(y.T)
            return values

        return evaluate

    def state(self) -> State:
        runs = self.runs
        if callable(runs.mean):
            raise InputError(
                "An emulator whose mean is a function cannot be stored: write its terms as text, "
                "such as ['x1', 'log(x2)']."
            )
        members = [
            {"structure": asdict(m.structure), "theta": m.theta, "inflation": m.inflation}
            | ({"censoring": m.censoring._asdict()} if m.censoring else {})
            for m in self.members
        ]
        training = {
            "x": runs.x,
            "y": runs.y,
            "logarithmic": runs.scaling.logarithmic,
            "categorical": runs.scaling.categorical,
            "names": None if runs.naming.names is None else runs.names,
            "mean": runs.mean if isinstance(runs.mean, str) else list(runs.mean),
            "transform": runs.transform,
        }
        if runs.scaling.categorical:
            training["levels"] = dict(runs.naming.levels)
        if runs.scaling.periods:
            training["periods"] = [list(pair) for pair in runs.scaling.periods.items()]
        rest = {"members": members, "weights": self.weights, "dof": self.dof}
        rest["noisy"] = self.members[0].noisy
        if runs.whole is not runs:
            rest["index"] = runs.index
        if runs.limits != UNLIMITED:
            rest["limits"] = list(runs.limits)
        if runs.noise_field:
            rest["loudness"] = runs.noise_field.state()
        return {"kind": "scalar", "training": training} | rest


def constant_pool(runs: Training) -> PooledEmulator:
    """Return the emulator of runs that all have one value."""
    structure, value = Structure(form="radial"), runs.y[runs.rows[0]]
    theta = Model(structure, runs.scaling.owners, runs.fixed_transform).centre
    dof = FEWEST_DOF if runs.span else max(len(runs.y) - 1.0, FEWEST_DOF)
    member = Process(runs.take(np.arange(1)).within((value, value)), structure, theta)
    return PooledEmulator([member], np.ones(1), dof)
