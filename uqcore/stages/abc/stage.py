"""The `abc` section: calibrate a simulator that has no likelihood."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import xarray as xr
from pydantic import Field, ValidationInfo, field_validator

from uqcore.errors import SettingError, UqflowError, suggest
from uqcore.inference.abc.data_sets import DataSets
from uqcore.inference.abc.waves import FEWEST_DATA_SETS, Method, WaveChooser, from_prior, wave_size
from uqcore.inference.abc.weights import FEWEST_ACCEPTED, Norm
from uqcore.settings import File
from uqcore.simulators.python.functions import UserFunction
from uqcore.stages.abc.doubts import abc_doubts
from uqcore.stages.abc.experiments import Experiment, Summaries
from uqcore.stages.abc.reading import Metric, read_data_sets, wave_notes
from uqcore.stages.abc.result import Accepted, ScoredDataSets, compare, emulated, weighted
from uqcore.stages.abc.summary import summarise_abc
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand
from uqcore.stages.checks import check_room
from uqcore.stages.doubts import Doubt
from uqcore.stages.job import Job, Wave
from uqcore.stages.observing.observed import refuse_kinds
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import repeats_are_wasted
from uqcore.stages.summary import Summary
from uqcore.wording import exact

_MOST_DATA_SETS = {"mcmc": 50_000, "slgp": 20_000}
_MOST_CHAIN_INPUTS = 15


class Abc(Stage):
    """Approximate Bayesian computation: the inputs whose runs come close to the observations.

    Only `budget` and `method` decide how many runs are made. The other settings can be changed
    afterwards with no new run.
    """

    name = "abc"
    title = "Calibration by matching runs"
    soundness = "The simulator can match the observations, and enough runs came close to them."
    traits = (Trait.GIVES_POSTERIOR, Trait.NEEDS_PRIOR_DRAWS)

    budget: int | None = Field(None, ge=1, le=1_000_000)
    """The number of runs to make. It is required unless the simulator is a table."""
    method: Method = "sequential"
    """`sequential` aims each wave at the posterior so far. `rejection` draws from the prior.
    `mcmc` runs many chains side by side. `slgp` emulates the distance, for a few hundred runs of a
    few inputs, or for runs that were not drawn from the prior."""
    tolerance: float | None = Field(None, ge=0)
    """The largest distance that is accepted; 0 asks for exact matches. By default, as small as the
    runs allow."""
    summaries: Summaries = "auto"
    """What is compared. `auto` takes each measurement, and the mean, sd and quantiles of
    replicates; `mean` takes only their mean. A function, such as `model.py:summaries`, receives
    the observed outputs as keywords and returns numbers, as a list, an array or a dict."""
    distance: Norm | UserFunction = "euclidean"
    """A norm of the differences in the summaries, or a function of the simulated and the observed
    summaries, both unscaled."""
    scale: bool = True
    """Whether a norm divides each summary by its robust spread between runs."""
    adjust: bool | None = None
    """Whether to correct the accepted inputs by regression on their summaries, which removes much
    of the tolerance's blur. By default it is done unless `tolerance` is given."""
    draws: int = Field(4000, ge=2000, le=100_000, multiple_of=4)
    """The number of equally weighted posterior draws."""
    rivals: list[File] = Field([], max_length=20)
    """Study files of other simulators, with `abc` and the same observations. Each is run, and
    compared with this one by a Bayes factor."""

    @field_validator("summaries", "distance", mode="before")
    @classmethod
    def _is_a_word_or_a_function(cls, value: object, info: ValidationInfo) -> object:
        words = get_args(Norm) if info.field_name == "distance" else ("auto", "mean")
        if isinstance(value, str) and ":" not in value and value not in words:
            raise ValueError(f"expected a name, or file.py:function. {suggest(value, words)}")
        return value

    def other_studies(self) -> Sequence[Path]:
        return self.rivals

    def demand(self, problem: Problem) -> Demand:
        return Demand(self.budget or 0)

    def scheme(self) -> object:
        return self.method

    def takes_as_absolute(self, output: str) -> bool:
        return True

    def check(self, problem: Problem) -> None:
        space = problem.space
        if not problem.observations:
            raise SettingError("abc", "this needs `observations`")
        refuse_kinds(problem, self.name, "relative", "side", "series", "instrument", "specimen")
        if not space.parameters:
            raise SettingError("abc", "every input is fixed or a control")
        if repeats_are_wasted(problem) and all(space.inputs[i].discrete for i in space.parameters):
            raise SettingError("abc", "with only discrete inputs, this needs `stochastic: true`")
        if self.method == "mcmc" and len(space.parameters) > _MOST_CHAIN_INPUTS:
            raise SettingError(
                "abc.method",
                f"mcmc calibrates at most {_MOST_CHAIN_INPUTS} inputs. Use sequential.",
            )
        if self.method == "slgp" and self.adjust:
            raise SettingError("abc.adjust", "the method slgp has no accepted runs to adjust")
        if len({path.name for path in self.rivals}) < len(self.rivals):
            raise SettingError("abc.rivals", "the files must have different names")
        experiment = Experiment(problem)
        self._check_budget(problem, experiment.cost)
        observed = experiment.summarise(experiment.observed, self.summaries)
        if not observed.size or not np.isfinite(observed).all():
            raise SettingError("abc.summaries", "those of the observations must be finite numbers")
        Metric(observed[0], np.ones(observed.size), self.distance)(observed)

    def _check_budget(self, problem: Problem, cost: int) -> None:
        if not problem.executable:
            if cost > 1 or problem.space.controls:
                raise SettingError(
                    "abc",
                    "a table cannot repeat an experiment that has controls or replicates. "
                    "Make each row one whole experiment, with its measurements as an array.",
                )
            if self.method == "mcmc":
                raise SettingError("abc.method", "mcmc needs new runs, which a table cannot make")
            return
        if self.budget is None:
            raise SettingError("abc", "say how many runs to make, as in `abc: {budget: 1000}`")
        if min(self.budget, problem.budget or self.budget) < FEWEST_DATA_SETS * cost:
            why = (
                f", as repeating the observations takes {cost} runs: one per replicate at each "
                "setting. A simulator that returns them all as an array needs only one"
            )
            raise SettingError(
                "abc.budget",
                f"at least {FEWEST_DATA_SETS * cost:,} runs are needed{why if cost > 1 else ''}",
            )
        if cost > 1 or problem.space.controls:  # then no other stage's run can serve as a data set
            check_room(problem, self, FEWEST_DATA_SETS * cost)
        if self.budget > (most := _MOST_DATA_SETS.get(self.method, self.budget) * cost):
            raise SettingError(
                "abc.budget",
                f"the method {self.method} takes at most {most:,} runs. Use sequential.",
            )

    def _data_sets(self, job: Job, experiment: Experiment) -> tuple[DataSets, DataSets]:
        """Return all the data sets, and those that this method can use."""
        every = read_data_sets(
            job, experiment, partial(experiment.summarise, summaries=self.summaries)
        )
        table = not job.problem.executable and not len(every.weighable)
        return every, every if self.method == "slgp" or table else every.weighable

    def _metric(self, data_sets: DataSets, experiment: Experiment) -> Metric:
        observed = experiment.summarise(experiment.observed, self.summaries)[0]
        scaled = self.scale and data_sets.ok.any()
        return Metric(
            observed,
            data_sets.scales(observed) if scaled else np.ones(len(observed)),
            self.distance,
        )

    def propose(self, job: Job) -> Wave | None:
        experiment, rng = Experiment.of(job), job.rng(self.method, len(job.notes))
        waves = job.own.runs["run_wave"].values
        current = [np.array_equal(notes["settings"], experiment.settings) for notes in job.notes]
        made = -(-int(np.sum(np.array(current, bool)[waves])) // experiment.cost)
        budget = self.most_runs(job.problem) // experiment.cost
        if job.runs_left is not None:
            budget = min(budget, made + job.runs_left // experiment.cost)
        if made >= budget:
            return None
        count, first = wave_size(self.method, budget, made)
        data_sets = self._data_sets(job, experiment)[1]
        if first or not len(data_sets):
            v, kernels, notes = from_prior(data_sets, count, rng)
        else:
            job.progress("runs chosen", made * experiment.cost, budget * experiment.cost)
            distance = self._metric(data_sets, experiment)(data_sets.summaries)
            sampler = WaveChooser(data_sets, distance, self.tolerance, made / budget, rng)
            v, kernels, notes = sampler.propose(self.method, count)
            if kernels or notes:
                notes["aim"] = np.array(experiment.aim)
        x = experiment.points(data_sets.coordinates.physical(v))
        return Wave(x, wave_notes(experiment, v, kernels) | notes)

    def compute(self, job: Job) -> xr.DataTree:
        experiment = Experiment.of(job)
        job.progress("summarising the runs", 0, None)
        every, data_sets = self._data_sets(job, experiment)
        metric = self._metric(data_sets, experiment)
        distance = metric(data_sets.summaries) if len(data_sets) else np.zeros(0)
        if (usable := np.isfinite(distance).sum()) < FEWEST_ACCEPTED:
            said = (
                f"ABC needs at least {exact(FEWEST_ACCEPTED)} data sets with a finite distance "
                f"from the observations, and {usable} of {len(data_sets)} have one."
            )
            if failed := job.size - job.ok.size:
                said += f" {failed:,} of {job.size:,} runs failed."
            if failed and experiment.cost > 1:
                said += f" A data set takes {experiment.cost} runs, and one failed run voids it."
            raise UqflowError(said)
        names = experiment.names(self.summaries)
        analysis = ScoredDataSets(
            data_sets, metric, distance, names, self.tolerance, self.draws, job.rng("posterior")
        )
        adjust = self.tolerance is None if self.adjust is None else self.adjust
        adjust &= bool(data_sets.coordinates.continuous.any())
        job.progress("weighing the data sets", 0, None)
        found = emulated(analysis) if self.method == "slgp" else weighted(analysis, adjust)
        root = Accepted(
            distance=distance,
            aimed_elsewhere=data_sets.aimed_elsewhere(experiment.aim),
            method=self.method,
            tolerance=float(found.tolerance),
            tolerance_asked=self.tolerance,
            trials=len(data_sets),
            runs_per_trial=experiment.cost,
            failed=int(np.isinf(distance).sum()),
            accepted=int((distance <= found.tolerance * (1 + 1e-12)).sum()),
            nearest=float(distance.min()),
            effective_size=found.effective_size,
            evidence=list(found.evidence),
            adjusted=found.adjusted,
            unused=job.size - len(data_sets) * experiment.cost,
            from_prior=self.method == "slgp" or len(every.weighable) > 0,
            masked={name: int(m.sum()) for name, m in experiment.masked.items() if m.any()},
            chain_acceptance=found.chain_acceptance,
        )
        result = xr.DataTree.from_dict({"/": root.dataset()} | found.groups)
        result["posterior"].attrs |= {
            "effective_size": root.effective_size,
            "tolerance": root.tolerance,
        }
        if job.others:
            rivals = {
                name: self._rival(name, other, experiment) for name, other in job.others.items()
            }
            result["rivals"] = compare(analysis, rivals).dataset()
        return result

    def _rival(self, name: str, other: Job, experiment: Experiment) -> DataSets:
        ours, theirs = experiment.problem.observations, other.problem.observations
        same = ours.keys() == theirs.keys() and all(
            np.array_equal(getattr(observed, key), getattr(theirs[output], key), equal_nan=True)
            for output, observed in ours.items()
            for key in ("values", "sd", "controls", "coords", "spans")
        )
        if not same:
            raise SettingError(
                "abc.rivals", f"{name} must have the same observations as this study"
            )
        summarise = partial(experiment.summarise, summaries=self.summaries)
        data_sets = read_data_sets(
            other, Experiment(other.problem, experiment.masked), summarise
        ).weighable
        if not len(data_sets):
            raise SettingError("abc.rivals", f"the runs of {name} were not drawn from its priors")
        return data_sets

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return abc_doubts(result, problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_abc(result, problem)
