"""Foreseeing measurements of further specimens, for a target in yet another one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.inference.calibration.discrepancy import ErrorPriors
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import spaced
from uqcore.inference.calibration.sites import single_sites
from uqcore.inference.experiments.joint import JointOutput, conditioned
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.observations.rows import Observed
from uqcore.inference.specimens.population import CENTRE_SD, Population
from uqcore.inference.specimens.readings import KNOT_JITTER
from uqcore.stages.calibration.specimens.result import Populations, SpecimenOutput
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job
from uqcore.stages.next_experiment.emulated import (
    TANGENTS,
    emulator_share,
    plain_output,
    resampled,
    response_at,
    tangent_covariance,
    unobserved_output,
)
from uqcore.stages.next_experiment.predictive import (
    MOST_SITES,
    Predictive,
    Tangents,
    Unobserved,
    groups_of,
    large_errors,
    split,
)
from uqcore.stages.observing.comparing import compare
from uqcore.stages.observing.observed import axes_of, prior_of

_AVERAGED = 16  # specimens of each population, whose mean then shows a gain 4 times as clearly


def foresee_specimens(
    job: Job, plan: Plan, count: int, unobserved: Unobserved, copies: int
) -> Predictive:
    """Each of the `copies` is one more specimen from the same draw of the population."""
    problem, rng = job.problem, job.rng("draws")
    population, wanted = Population(prior_of(problem)), plan.wanted
    drawn, latent, root = _populations(job, population, count, rng)
    theta = [population.specimens(latent, root, rng) for _ in range(copies + _AVERAGED)]
    observed = problem.observations if Calibration.name in job.results else ()
    fitted, outputs, shifts = {name: _Fitted(job, name, drawn) for name in observed}, {}, {}
    for name, rows in wanted.items():
        if name in fitted:
            outputs[name], given = fitted[name].joint([rows], theta[0], rng), fitted[name].knots
        else:
            outputs[name] = unobserved_output(job, name, rows, theta[0], unobserved)
            given = rows.places[:0], np.zeros((count, 0))
        shifts[name] = _discrepancy(outputs[name], *given, rng)

    def measured(specimen: Array, asked: Plan) -> tuple[Array, dict[str, Array]]:
        values, new = {}, slice(None) if asked.rows else slice(-1, None)
        for name in asked.wanted:
            simulator = outputs[name].keeping(new)
            simulator = replace(simulator, priors=replace(simulator.priors, kernel=None))
            values[name] = simulator.scale.invert(
                simulator.draws(specimen, rng) + shifts[name][:, new]
            )
        return split(problem, asked, specimen, values)

    tested = [measured(specimen, plan)[1] for specimen in theta[:copies]]
    values = {name: np.concatenate([each[name] for each in tested]) for name in plan.rows}
    targets = np.array([measured(each, replace(plan, rows={}))[0] for each in theta[copies:]])
    own = outputs.get(plan.target)
    scaled = own.scale(targets) if own else targets
    share = emulator_share(own, theta[0], scaled.var()) if own else 0.0
    found = Predictive(
        theta[0], targets.mean(0), values, share, scatter=float(targets.var(0).mean())
    )
    if not 0 < sum(len(each.rows) for each in fitted.values()) <= MOST_SITES:
        return found
    tangents = _tangents(job, plan, theta[0], fitted, outputs, root, drawn)
    return replace(found, tangents=Tangents(*tangents, scaled.var()))


def _populations(
    job: Job, population: Population, count: int, rng: np.random.Generator
) -> tuple[Indices, Array, Array]:
    """Return which of the calibration's draws each is, with its latent scores and its root."""
    if Calibration.name not in job.results:
        latent = rng.standard_normal((count, len(population.prior)))
        return (
            np.arange(count),
            latent,
            population.root(rng.standard_normal((count, population.size))),
        )
    stored = Populations.read(job.results[Calibration.name]["population"])
    assert stored.latent is not None and stored.root is not None
    drawn = resampled(stored.latent[..., 0].size, count)
    return drawn, np.concatenate(stored.latent)[drawn], np.concatenate(stored.root)[drawn]


class _Fitted:
    """An observed output, as the calibration left it. Limits are not valued."""

    def __init__(self, job: Job, name: str, drawn: Indices) -> None:
        node = SpecimenOutput.read(job.results[Calibration.name]["outputs"][name])
        self._compared = compare(job, name, emulators(job), node.kept(job.problem), node.scale)
        self.rows = self._compared.rows.take(
            self._compared.is_given & (self._compared.rows.side == 0)
        )
        self._priors = ErrorPriors(0.0, axes_of(job.problem, name), node.kernel)
        self._errors = node.errors(np.ones((node.noise_sd.size, 0)))[drawn]
        self.knots = node.knot_at, np.concatenate(node.discrepancy)[drawn]

    def joint(self, parts: list[Observed], theta: Array, rng: np.random.Generator) -> JointOutput:
        at = response_at(self._compared.code, parts, theta, rng)
        return plain_output(*at, self._priors, self._errors, self._compared.scale)


def _discrepancy(
    output: JointOutput, knots: Array, at_knots: Array, rng: np.random.Generator
) -> Array:
    """Draw that which all specimens share, given its `(n, knots)` values."""
    places, values = (
        np.vstack([knots, output.places]),
        np.zeros((len(at_knots), len(output.places))),
    )
    for rows, leader in output.teams() if output.priors.kernel else ():
        covariance = output.priors.covariance(places, places, output.errors[leader : leader + 1])[0]
        np.einsum("ii->i", covariance)[: len(knots)] *= 1 + KNOT_JITTER
        values[rows] = conditioned(covariance, at_knots[rows], rng)
    return values


def _tangents(
    job: Job,
    plan: Plan,
    new: Array,
    fitted: Mapping[str, _Fitted],
    outputs: Mapping[str, JointOutput],
    root: Array,
    drawn: Indices,
) -> tuple[list[Array], list[Array], dict[str, Indices]]:
    """Linearise each specimen about its own draw. The population's spread is held as drawn."""
    problem, rng, outputs = job.problem, job.rng("worth"), dict(outputs)
    population = Population(prior_of(problem))
    posterior = job.results[Calibration.name]["posterior"].to_dataset()
    sites = {name: single_sites(each.rows) for name, each in fitted.items()}
    for name, each in fitted.items():
        target = [plan.at] if plan.at and name == plan.target else []
        joint = each.joint([each.rows, *target], new, rng)
        response = joint.response.take(np.arange(len(each.rows)))
        outputs.pop(name, None)  # so that the sites come in the order of `fitted`
        outputs[name] = replace(joint, known=Likelihood(sites[name], response, joint.priors, 0.0))
    names = posterior[problem.space.per].values.tolist()
    specimens = np.concatenate([each.rows.specimen for each in fitted.values()])
    owner, own = np.array([names.index(name) for name in specimens]), population.own
    values = [posterior[population.prior.names[j]].values.reshape(-1, len(names)) for j in own]
    shared = np.eye(len(population.prior))
    shared[own, own] = CENTRE_SD**2

    def at(k: int) -> Array:
        theta, within = np.tile(new[k], (len(names) + 1, 1)), np.zeros_like(shared)
        theta[:-1, own] = np.column_stack([each[drawn[k]] for each in values])
        within[np.ix_(own, own)] = root[k] @ root[k].T
        return tangent_covariance(problem, plan, outputs, theta, owner, k, (shared, within))

    typical = spaced(len(drawn), TANGENTS, len(owner))
    large = large_errors({name: outputs[name].errors for name in fitted}, plan.target)
    return [*map(at, typical)], [*map(at, large)], groups_of(problem, sites, specimens)
