"""Simulators that are drawn at random, each with a habit of real solvers.

Inputs are positive and near 1. A family takes a `Simulator`, and returns a function of (n, d).
"""

import numpy as np
from scipy import stats
from scipy.stats import qmc

MOST_INPUTS = 20


class Simulator:
    """One in eight has from 9 to 20 inputs, and the others from 2 to 8."""

    def __init__(self, family, seed):
        self.family, self.seed = family, seed
        self.rng = rng = np.random.default_rng([seed, *family.encode()])
        self.d = int(
            rng.integers(9, MOST_INPUTS + 1) if rng.random() < 1 / 8 else rng.integers(2, 9)
        )
        self.names = [f"x{i}" for i in range(self.d)]
        described = [self._input() for _ in self.names]
        self.inputs = {name: entry for name, (entry, _) in zip(self.names, described, strict=True)}
        self.distributions = [distribution for _, distribution in described]
        self.typical = self.sample(14)
        self.f = FAMILIES[family](self)

    def _input(self):
        cv = float(self.rng.uniform(0.04, 0.2))
        weibull, gumbel = {"c": 1.2 / cv}, {"loc": 1.0, "scale": 0.7 * cv}
        kinds = [
            ({"uniform": [1 - 1.8 * cv, 1 + 1.8 * cv]}, stats.uniform(1 - 1.8 * cv, 3.6 * cv)),
            ({"normal": {"mean": 1.0, "sd": cv / 2}}, stats.norm(1, cv / 2)),
            ({"lognormal": {"mu": 0.0, "sigma": cv}}, stats.lognorm(cv)),
            ({"scipy": {"gumbel_r": gumbel}}, stats.gumbel_r(**gumbel)),
            ({"scipy": {"weibull_min": weibull}}, stats.weibull_min(**weibull)),
        ]
        return kinds[self.rng.integers(len(kinds))]

    def sample(self, power, seed=0, factor=None):
        """Return 2^power quasi-random points. `factor` correlates their normal scores."""
        p = qmc.Sobol(self.d, rng=seed).random_base2(power).clip(1e-12, 1 - 1e-12)
        if factor is not None:
            p = stats.norm.cdf(stats.norm.ppf(p) @ factor)
        return np.column_stack([each.ppf(p[:, i]) for i, each in enumerate(self.distributions)])

    def direction(self):
        """Return a unit vector in which a few inputs stand out."""
        w = self.rng.standard_normal(self.d) * self.rng.exponential(size=self.d) ** 0.7
        return w / np.linalg.norm(w)

    def group(self, strength):
        """Return a product of powers of the inputs, as a dimensionless group is."""
        powers = strength * self.direction()
        return lambda x: np.exp(np.log(x) @ powers)

    def rare(self, values, low, high):
        """Return the level that `values` of the inputs pass with a probability in this range."""
        return np.quantile(values(self.typical), 1 - self.rng.uniform(low, high))


def scaling(s):
    """Smooth: two power laws."""
    first, second = s.group(4), s.group(2)
    return lambda x: first(x) + second(x) / 2


def waves(s):
    """Smooth: a step, a wave and a ramp, each along a direction of its own."""
    axes = np.transpose([s.direction() * s.rng.uniform(3, 8) for _ in range(3)])
    phases = s.rng.standard_normal(3)

    def f(x):
        step, wave, ramp = ((x - 1) @ axes + phases).T
        return np.tanh(step) + 0.7 * np.sin(wave) + np.logaddexp(0, ramp) / 2

    return f


def modes(s):
    """The largest of three stresses, of which the steepest governs only in a tail."""
    stresses = [(1.0, s.group(1)), (0.85, s.group(1.5)), (0.4, s.group(3))]
    return lambda x: np.max([size * stress(x) for size, stress in stresses], axis=0)


def resonant(s):
    """A damped oscillator, whose resonance lies in a tail."""
    load, tuning = s.group(1), s.group(1)
    usual, damping = s.rng.uniform(0.55, 0.8), s.rng.uniform(0.05, 0.15)

    def f(x):
        ratio = usual * tuning(x)
        return load(x) / np.sqrt((1 - ratio**2) ** 2 + (2 * damping * ratio) ** 2)

    return f


def jittery(s):
    """Smooth, under the repeatable noise of a mesh that is made anew for each run."""
    smooth, size = scaling(s), s.rng.uniform(0.007, 0.025)
    frequencies = 2500 * s.rng.standard_normal((s.d, 2))

    def f(x):
        return smooth(x) * (1 + size * np.cos(x @ frequencies).sum(1))

    f.beneath = smooth
    return f


def running_out(s):
    """Smooth, until something runs out in the last 0.2% to 1% of one input."""
    smooth, column, side = scaling(s), s.rng.integers(s.d), s.rng.choice([-1, 1])

    def supply(x):
        return side * x[:, column]

    edge, size = s.rare(supply, 0.002, 0.01), s.rng.uniform(6, 14) * smooth(s.typical).std()
    width = (s.rare(supply, 1e-4, 1e-4) - edge) / 5
    return lambda x: smooth(x) + size * -np.expm1(-np.maximum(supply(x) - edge, 0) / width)


def yielding(s):
    """A strain that grows several times faster once a stress passes a rare level."""
    stress, softening = s.group(2), s.rng.uniform(3, 10)
    onset = s.rare(stress, 0.003, 0.05)
    return lambda x: stress(x) + softening * np.maximum(stress(x) - onset, 0)


def transition(s):
    """A friction that rises steeply where the flow turns turbulent."""
    reynolds, loss = s.group(2), s.group(1.5)
    onset, sd = s.rare(reynolds, 0.02, 0.3), reynolds(s.typical).std()
    return lambda x: loss(x) * (1.3 + 0.3 * np.tanh((reynolds(x) - onset) / (0.2 * sd)))


def saturating(s):
    """A rate that levels off, and is printed with four digits."""
    supply, capacity = s.group(5), s.group(1)

    def smooth(x):
        return capacity(x) * supply(x) / (0.5 + supply(x))

    def f(x):
        return smooth(x).round(4)

    f.beneath = smooth
    return f


def peaked(s):
    """A broad peak, away from the centre, on a slope."""
    slope, (a, b) = s.group(1.5), (s.group(1), s.group(1))
    centre = [s.rare(each, 0.03, 0.3) for each in (a, b)]
    widths, size = [0.8 * each(s.typical).std() for each in (a, b)], 3 * slope(s.typical).std()

    def f(x):
        away = ((a(x) - centre[0]) / widths[0]) ** 2 + ((b(x) - centre[1]) / widths[1]) ** 2
        return slope(x) + size * np.exp(-away / 2)

    return f


DEVELOPED_ON = (scaling, waves, modes, resonant, jittery, running_out)
"""Families of these kinds were in view when the methods were chosen. The others were not."""
FAMILIES = {f.__name__: f for f in (*DEVELOPED_ON, yielding, transition, saturating, peaked)}
SMOOTH = ("scaling", "waves")
