"""The scalar emulator: a weighted pool of Student-t processes, which may hold just one."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from uqcore.arrays import Array, Mask, Seed, blocks
from uqcore.emulators.base import Components, Draws, Prediction, ScalarEmulator, State
from uqcore.emulators.gp.mixture import Mixture
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.paths import Paths
from uqcore.emulators.gp.training import Training
from uqcore.errors import InputError

_FREQUENCIES = 640  # shared among the members' draws


class PooledEmulator(ScalarEmulator):
    """A mixture of processes. `predict`, `joint` and `draws` all describe that one mixture."""

    def __init__(self, members: Sequence[Process], weights: Array, dof: float) -> None:
        self.members, self.weights, self._dof = members, weights, dof
        self.runs: Training = members[0].runs

    @property
    def dof(self) -> float:
        return self._dof

    @property
    def noise_variance(self) -> float:
        """Under a transform the noise varies with the output: this is its mean over the runs."""
        if not self.members[0].noisy:
            return 0.0
        y = self.runs.scaled
        noise = [m.noise * np.mean(m.transform.slope(y) ** -2) for m in self.members]
        return float(self.runs.span**2 * (self.weights @ noise))

    def mean(self, x: Array) -> Array:
        x = self.runs.points(x)
        mean = np.zeros(len(x))
        for rows in blocks(len(x), 16 + len(self.runs.scaling.owners)):
            at = x[rows], self.runs.scaling(x[rows])
            for weight, member in zip(self.weights, self.members, strict=True):
                if member.straight:
                    mean[rows] += weight * member.transform.inverse(member.mean(*at))
                else:
                    centre, variance = member.marginal(*at)
                    part = member.moments(centre, variance + member.noise, self.dof)
                    mean[rows] += weight * part[0]
        return self.runs.low + self.runs.span * mean

    def predict(self, x: Array) -> Prediction:
        x = self.runs.points(x)
        parts = np.empty((len(self.members), 2, len(x)))
        for rows in blocks(len(x), 16 + len(self.runs.scaling.owners)):
            unit = self.runs.scaling(x[rows])
            for part, member in zip(parts, self.members, strict=True):
                part[:, rows] = member.marginal(x[rows], unit)
                part[1, rows] += member.noise
        return Mixture(self.members, self.weights, list(parts), self.dof)

    def joint(self, x: Array) -> tuple[Array, Array]:
        """Return the mixture's moments. A transform is taken to leave correlations as they are."""
        x = self.runs.points(x, sets=True)
        *shape, n, d = x.shape
        mean, covariance = np.zeros((int(np.prod(shape)), n)), np.zeros((int(np.prod(shape)), n, n))
        sets = x.reshape(len(mean), n, d)
        for some in blocks(len(sets) if n else 0, n * max(n, len(self.runs.rows), d)):
            points = sets[some].reshape(-1, d)
            unit, means = self.runs.scaling(points), []
            for weight, member in zip(self.weights, self.members, strict=True):
                centre, part = member.joint(points, unit, n)
                total = part.diagonal(axis1=1, axis2=2) + member.noise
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
        mean = self.runs.low + self.runs.span * mean
        return mean.reshape(*shape, n), covariance.reshape(*shape, n, n)

    def draws(self, count: int, *, rng: Seed) -> Draws:
        rng = np.random.default_rng(rng)
        # Systematic sampling gives each member its share of the draws.
        edges = np.cumsum(self.weights)[:-1]
        owners = rng.permutation(np.searchsorted(edges, (np.arange(count) + rng.random()) / count))
        # A Student-t process is a Gaussian one times sqrt((ν - 2) / χ²).
        scales = np.sqrt((self.dof - 2) / rng.chisquare(self.dof, count))
        groups = []
        for k in np.unique(owners).tolist():
            member, own = self.members[k], np.flatnonzero(owners == k)
            frequencies = max(64, round(_FREQUENCIES * self.weights[k]))
            groups.append((member, own, Paths(member, scales[own], frequencies, rng)))

        def evaluate(x: Array) -> Array:
            x = self.runs.points(x)
            values = np.empty((count, len(x)))
            for rows in blocks(len(x), count + len(self.runs.scaling.owners)):
                unit = self.runs.scaling(x[rows])
                for member, own, paths in groups:
                    z, inverse = paths(x[rows], unit), member.transform.inverse
                    sd = member.noise**0.5
                    # The mean over the noise, by the two-point Gauss rule.
                    y = (inverse(z - sd) + inverse(z + sd)) / 2 if sd else inverse(z)
                    values[own, rows] = self.runs.low + self.runs.span * y.T
            return values

        return evaluate

    def leave_one_out(self) -> Prediction:
        """Predict each run from the others, leaving exact repeats out together.

        The parameters have seen the run, so the errors are smaller than those at new points, and
        the variances are not inflated for the fitting of the parameters.
        """
        parts = [member.leave_one_out() for member in self.members]
        parts = [(m[self.runs.position], v[self.runs.position]) for m, v in parts]
        return Mixture(self.members, self.weights, parts, self.dof)

    def outside(self, x: Array) -> Mask:
        return self.runs.scaling.outside(self.runs.points(x))

    def components(self) -> Components:
        return Components(np.zeros(1), np.ones((1, 1)), [self], np.zeros((1, 0)))

    def state(self) -> State:
        runs = self.runs
        if callable(runs.mean):
            raise InputError(
                "An emulator whose mean is a function cannot be stored: write its terms as text, "
                "such as ['x1', 'log(x2)']."
            )
        members = [
            {"structure": asdict(m.structure), "theta": m.theta, "inflation": m.inflation}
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
        rest = {"members": members, "weights": self.weights, "dof": self.dof}
        rest["noisy"] = self.members[0].noisy
        return {"kind": "scalar", "training": training} | rest
