"""Chains that have warmed up on a study's specimens, without the readings that are outliers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from uqcore.arrays import Indices, Mask
from uqcore.errors import UqflowError
from uqcore.inference.calibration.posterior import SNAPSHOTS
from uqcore.inference.calibration.response import respond
from uqcore.inference.calibration.sites import single_sites
from uqcore.inference.observations.outliers import Misses, Outliers, screened
from uqcore.inference.observations.rows import Names, numbered
from uqcore.inference.specimens.model import errors_of as errors_at
from uqcore.inference.specimens.population import Population
from uqcore.inference.specimens.readings import SpecimenReadings
from uqcore.inference.specimens.sampler import SpecimenChains
from uqcore.stages.calibration.priors import ErrorsOf
from uqcore.stages.calibration.testing import Located
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import Compared
from uqcore.stages.observing.observed import prior_of

_FEW_CHAINS = 2  # which only say roughly where the posterior is
_PROBED = 300  # rows, at which an output's spread is found and runs are aimed


@dataclass(frozen=True)
class Warm:
    chains: SpecimenChains
    names: Names
    """Of the specimens, as they first come in the observations."""
    compared: Mapping[str, Compared]
    rows: Mapping[str, Indices]
    """By output, the observations that are the model's rows, in its order."""
    outliers: Mapping[str, Outliers]


def warm_up(
    job: Job,
    compared: Mapping[str, Compared],
    errors_of: ErrorsOf,
    count: int,
    rng: np.random.Generator,
) -> Warm:
    population = Population(prior_of(job.problem))
    names, numbers = numbered(np.concatenate([each.rows.specimen for each in compared.values()]))
    ends = np.cumsum([len(each.rows) for each in compared.values()])
    rows, outputs = {}, {}
    for (name, each), specimen in zip(compared.items(), np.split(numbers, ends), strict=False):
        order = np.lexsort([*each.rows.places.T[::-1], specimen])
        if not len(order := order[each.is_given[order]]):
            raise UqflowError(f"The simulator gives no value of {name} where it was observed.")
        rows[name], sites = order, single_sites(each.rows.take(order))
        some = replace(each, rows=each.rows.take(order[:: -(-len(order) // _PROBED)]))
        spread = some.likelihood(job.problem, rng).spread
        priors, none = errors_of(name, sites, spread, each.scale), np.zeros(len(order), bool)
        outputs[name] = SpecimenReadings(sites, specimen[order], none, each.code, priors, spread)

    def fit(out: Mapping[str, Mask]) -> SpecimenChains:
        kept = [replace(each, is_out=out[name]) for name, each in outputs.items()]
        return SpecimenChains(population, len(names), kept, count, rng, job.progress)

    def misses(chains: SpecimenChains, name: str) -> Iterator[Misses]:
        return chains.model.misses(list(rows).index(name), chains.given, chains.latent, chains.own)

    ordered = {name: compared[name].rows.take(order) for name, order in rows.items()}
    chains, found = screened(ordered, fit, misses)
    outliers = {name: replace(each, rows=rows[name][each.rows]) for name, each in found.items()}
    return Warm(chains, names, compared, rows, outliers)


def locate_specimens(
    job: Job, compared: Mapping[str, Compared], errors_of: ErrorsOf, rng: np.random.Generator
) -> Located:
    chains = warm_up(job, compared, errors_of, _FEW_CHAINS, rng).chains
    model, population = chains.model, chains.model.population
    draws = chains.recent.thinned(SNAPSHOTS // 4)
    theta = rng.permutation(np.concatenate(population.theta(draws.scores(population))))
    errors, responses, noise = errors_at(population, model.outputs, draws.flat()[0]), [], []
    for each, e in zip(model.outputs, errors, strict=True):
        sites = each.sites.take(rng.permutation(len(each.sites))[:_PROBED])
        cells = each.code.cells(sites.controls, sites.coords, sites.spans)
        responses.append(respond(each.code, cells, theta[:SNAPSHOTS], rng))
        noise.append(np.median(sites.variance(e.noise), axis=0) + (1e-7 * each.spread) ** 2)
    widening, gaps = model.widening(chains.sizes), [float(np.median(e.sd**2)) for e in errors]
    return Located(theta, widening, widening, list(compared.values()), responses, noise, gaps)
