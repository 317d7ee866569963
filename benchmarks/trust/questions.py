"""Questions that are put to uqflow with its defaults, and their true answers by brute force.

Each takes a `Simulator` and a folder, and returns the results and a list of `Claim`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

import uqcore

REPEATS = 6  # of a quasi-random truth, whose spread gives its own error
BOX = (0.7, 1.3)


@dataclass
class Claim:
    """A 95% interval. The truth is known to within `slack`, and an error of `notable` matters."""

    name: str
    stage: str
    truth: float
    value: float
    low: float
    high: float
    notable: float
    slack: float = 0.0

    @property
    def beyond(self):
        return max(self.low - self.truth, self.truth - self.high) - self.slack

    @property
    def is_far_wrong(self):
        """The truth is farther outside the interval than that is wide, and the error matters."""
        return self.beyond > self.high - self.low and abs(self.value - self.truth) > self.notable


def stated(node, name, **where):
    return [node[name + end].sel(**where).item() for end in ("", "_low", "_high")]


def run(s, folder, outputs=None, inputs=None, declared=("y",), **sections):
    """`outputs` takes one row of the simulator's inputs, and any others by name."""
    outputs, names = outputs or (lambda x: {"y": s.f(x)}), s.names

    def simulate(**given):
        x = np.array([[given.pop(name) for name in names]])
        return {name: np.squeeze(value) for name, value in outputs(x, **given).items()}

    study = uqcore.Study(
        inputs=inputs or s.inputs,
        simulator=simulate,
        outputs=declared if isinstance(declared, dict) else list(declared),
        seed=s.seed,
        store=folder / "study.uq",
        **sections,
    )
    return uqcore.run(study, workers=1, report=False)


def repeated(figures):
    """Return the mean of some figures over several samples, and its 95% error."""
    found = np.array([figures(seed) for seed in range(1, REPEATS + 1)])
    return found.mean(0), stats.t.ppf(0.975, REPEATS - 1) * stats.sem(found)


def spread(s, folder, correlations=()):
    """The default study: an output's distribution, and the two inputs that matter most."""
    matrix = np.eye(s.d)
    for i, j, rho in correlations:
        matrix[i, j] = matrix[j, i] = rho
    factor, threshold = np.linalg.cholesky(matrix).T, float(np.quantile(s.f(s.typical), 0.95))

    def figures(seed):
        x, other = s.sample(16, seed, factor), s.rng.permutation(s.sample(16, 50 + seed, factor))
        y = s.f(x)
        changes = [y - s.f(np.where(np.arange(s.d) == i, other, x)) for i in range(s.d)]
        indices = np.mean(np.square(changes), axis=1) / (2 * y.var())
        return y.mean(), y.std(), np.quantile(y, 0.975), np.mean(y > threshold), *indices

    truth, slack = repeated(figures)
    sections = {"uncertainty": {"thresholds": {"y": threshold}}}
    if correlations:
        sections["correlations"] = [[s.names[i], s.names[j], rho] for i, j, rho in correlations]
    results = run(s, folder, **sections)
    asked = {"mean": {}, "sd": {}, "quantile": {"quantile_level": 0.975}, "exceedance": {}}
    claims = []
    for k, (name, where) in enumerate(asked.items()):
        notable = 0.01 if name == "exceedance" else truth[1] / 20
        ends = stated(results["uncertainty/y"], name, **where)
        claims.append(Claim(name, "uncertainty", truth[k], *ends, notable, slack[k]))
    index = "fixing_error" if correlations else "total"  # one formula gives both
    for i in np.argsort(truth[4:])[-2:]:
        ends = stated(results["sensitivity/y"], index, input=s.names[i])
        claims.append(Claim(index, "sensitivity", truth[4 + i], *ends, 0.05, slack[4 + i]))
    return results, claims


def dependent(s, folder):
    """The same, with one or two pairs of inputs correlated."""
    pairs = s.rng.permutation(s.d)[: min(4, s.d // 2 * 2)].reshape(-1, 2)
    strengths = s.rng.uniform(0.4, 0.8, len(pairs)) * s.rng.choice([-1, 1], len(pairs))
    return spread(s, folder, [(i, j, float(r)) for (i, j), r in zip(pairs, strengths, strict=True)])


def scenarios(s, folder):
    """How much the mean changes between two settings of the first input, and each one's sd."""
    settings = s.distributions[0].ppf([0.2, 0.9]).tolist()

    def figures(seed):
        x = s.sample(16, seed)
        low, high = (s.f(np.column_stack([np.full(len(x), at), x[:, 1:]])) for at in settings)
        return high.mean() - low.mean(), low.std(), high.std()

    truth, slack = repeated(figures)
    control = {"uniform": s.distributions[0].ppf([0.05, 0.95]).tolist(), "control": True}
    named = {name: {"x0": at} for name, at in zip(("low", "high"), settings, strict=True)}
    results = run(s, folder, inputs=s.inputs | {"x0": control}, scenarios=named, sensitivity=False)
    node, notable = results["uncertainty/y"], s.f(s.typical).std() / 20
    ends = [stated(node, "mean_difference", scenario="high")]
    ends += [stated(node, "sd", scenario=name) for name in named]
    names = ("difference", "sd", "sd")
    rows = zip(names, truth, ends, slack, strict=True)
    return results, [Claim(name, "uncertainty", t, *e, notable, k) for name, t, e, k in rows]


def rare_limit(s):
    """Return a limit that is passed once in 100 to 5,000 cases, that probability and its error."""
    y = np.concatenate([s.f(s.sample(19, seed)) for seed in range(1, 4)])
    limit = float(np.quantile(y, 1 - 10 ** s.rng.uniform(-3.7, -2)))
    p = np.mean(y > limit)
    return limit, p, 1.5 * np.sqrt(p / len(y))  # quasi-random points err less than random ones


def failure(s, folder, **study):
    limit, p, slack = rare_limit(s)
    asked = {"failure": {"y": {"above": limit}}}
    results = run(s, folder, only=["reliability"], reliability=asked, **study)
    ends = stated(results["reliability"], "probability")
    return results, [Claim("probability", "reliability", p, *ends, 0.3 * p, slack)]


def two_meshes(s, folder):
    """The same with a coarse mesh, which is biased and blunts the highest values."""
    y, bias = s.f(s.typical), s.group(3)
    knee = np.quantile(y, 0.98)

    def outputs(x, mesh):
        fine = s.f(x)
        coarse = fine - 0.6 * np.maximum(fine - knee, 0) - 0.25 * y.std() * bias(x)
        return {"y": fine if mesh == "fine" else coarse}

    meshes = {"mesh": {"fidelity": {"coarse": 1, "fine": 20}}}
    return failure(s, folder, outputs=outputs, inputs=s.inputs | meshes)


def optimum(s, folder):
    """The greatest benefit less a quadratic cost. It is judged beneath any noise."""
    sd = s.f(s.rng.uniform(*BOX, (4000, s.d))).std()
    cheapest, beneath = s.rng.uniform(0.85, 1.15, s.d), getattr(s.f, "beneath", s.f)

    def net(x, benefit=beneath):
        return benefit(x) / sd - 25 * np.square(x - cheapest).sum(1)

    inputs = {name: {"uniform": list(BOX)} for name in s.names}
    asked = {"only": ["optimise"], "optimise": {"maximise": "y"}}
    results = run(s, folder, lambda x: {"y": net(x, s.f)}, inputs, **asked)
    found = results["optimise"]
    reached = net(found["location"].values[None])[0]
    options = {"vectorized": True, "updating": "deferred", "polish": False, "tol": 1e-6}
    searches = (
        optimize.differential_evolution(lambda x: -net(x.T), [BOX] * s.d, rng=seed, **options)
        for seed in range(3)
    )
    regret = max(0, *(-each.fun - reached for each in searches))
    return results, [
        Claim("value", "optimise", reached, *stated(found, "value"), 0.1, 1e-3),
        Claim("regret", "optimise", regret, 0, 0, found["regret"].item(), 0.1, 1e-3),
    ]


def design(s, folder):
    """The thinnest wall whose stress keeps its limit with a given probability."""
    y, risk = s.f(s.sample(19, 1)), float(10 ** s.rng.uniform(-3, -2))
    least = y.min() - y.std() / 2
    best = s.rng.uniform(1.2, 1.8)
    limit = float((np.quantile(y, 1 - risk) - least) / best**2)
    results = run(
        s,
        folder,
        lambda x, wall: {"y": (s.f(x) - least) / wall**2, "mass": wall},
        s.inputs | {"wall": {"uniform": [1, 2], "control": True}},
        ("y", "mass"),
        only=["optimise"],
        optimise={
            "minimise": "mass",
            "subject_to": {"y": {"below": limit, "probability": 1 - risk}},
        },
    )
    found = results["optimise"]
    wall = found["location"].sel(input="wall").item()
    taken = np.mean((y - least) / wall**2 > limit) / risk
    return results, [
        Claim("risk", "optimise", taken, 1, 0, 1, 0.5, 1.5 / np.sqrt(risk * len(y))),
        Claim("regret", "optimise", max(wall - best, 0), 0, 0, found["regret"].item(), 0.02, 1e-3),
    ]


def _observed(s, folder, discrepancy):
    """Calibrate a rising curve on its first 12 times. Return the true inputs and curve too."""
    y, rate, times = s.f(s.typical), s.group(2), np.arange(1.0, 17)

    def curve(x):
        height = 2 + (s.f(x) - y.mean()) / y.std()
        return height[:, None] * -np.expm1(-rate(x)[:, None] * times / 10)

    truth = np.array([each.rvs(random_state=s.rng) for each in s.distributions])
    wobble = np.sin(times / s.rng.uniform(2, 5) + s.rng.uniform(0, 2 * np.pi))
    real, sd = curve(truth[None])[0] + discrepancy * wobble, 0.01 if discrepancy else 0.03
    readings = zip(times, real[:12] + sd * s.rng.standard_normal(12), strict=False)
    (file := folder / "readings.csv").write_text(
        "t,y\n" + "".join(f"{t},{v}\n" for t, v in readings)
    )
    results = run(
        s,
        folder,
        lambda x: {"y": curve(x)},
        declared={"y": {"coords": {"t": times.tolist()}}},
        observations={"file": str(file), "sd": {"y": sd}},
        sensitivity=False,
    )
    return results, truth, real


def calibration(s, folder):
    """The two inputs that an exact simulator's data narrow most. The truth is from the prior."""
    results, truth, _ = _observed(s, folder, 0.0)
    draws = np.array([results["calibration/posterior"][name].values.ravel() for name in s.names])
    priors = np.array([each.std() for each in s.distributions])
    return results, [
        Claim(
            "input",
            "calibration",
            truth[i],
            *np.quantile(draws[i], [0.5, 0.025, 0.975]),
            priors[i] / 4,
        )
        for i in np.argsort(draws.std(1) / priors)[:2]
    ]


def forecast(s, folder):
    """The real system at the 14th time, from a simulator that is a little wrong."""
    results, _, real = _observed(s, folder, 0.2)
    node = results["uncertainty/y"].sel(t=14)
    ends = [node[name].item() for name in ("mean", "range_low", "range_high")]
    return results, [Claim("forecast", "uncertainty", real[13], *ends, 0.03)]


QUESTIONS = {
    f.__name__: f
    for f in (
        spread,
        dependent,
        scenarios,
        failure,
        two_meshes,
        optimum,
        design,
        calibration,
        forecast,
    )
}
