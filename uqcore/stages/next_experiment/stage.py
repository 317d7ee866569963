"""The `next_experiment` section: which measurement is worth making."""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat, PrivateAttr

from uqcore.errors import SettingError
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors
from uqcore.inference.calibration.sites import single_sites
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.observations.scales import Scale
from uqcore.settings import File, Place, digest
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, room
from uqcore.stages.calibration.ensemble.fitting import FEWEST_MEMBERS
from uqcore.stages.calibration.ensemble.waves import observed_state
from uqcore.stages.calibration.priors import OutputPriors
from uqcore.stages.calibration.stage import KERNELS, Calibration
from uqcore.stages.checks import check_names, check_room
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.stage import Emulation
from uqcore.stages.job import Job, Wave
from uqcore.stages.next_experiment.candidates import with_errors
from uqcore.stages.next_experiment.emulated import foresee_emulated
from uqcore.stages.next_experiment.ensemble import (
    foresee_ensemble,
    lacking_settings,
    members_wanted,
    missing_runs,
)
from uqcore.stages.next_experiment.specimens import foresee_specimens
from uqcore.stages.next_experiment.summary import choice_doubts, summarise_choice
from uqcore.stages.next_experiment.valuing import value
from uqcore.stages.observing.observed import check_parameters, prior_of
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import require_deterministic
from uqcore.stages.summary import Summary

_DRAWS, _MANY = 8192, 200  # half as many for more candidates than that, which gives an sd to 1%
_MOST_SETTINGS = 10  # that an ensemble has not run, each of which costs a run of every member


class NextExperiment(Stage):
    """Which measurements would best pin down a forecast or a calibrated input.

    It also gives the worth of the observations that were made.
    """

    name = "next_experiment"
    title = "Next experiment"
    soundness = "The runs are enough to compare the measurements."
    version = 3

    target: str = ""
    """What to pin down, which must be given: an output, or an input that is not a control."""
    at: dict[str, Place] = {}
    """The controls and coordinates of a target that is an output."""
    candidates: File | None = None
    """A table with a row for each reading that could be made: its controls, coordinates, `output`
    and `sd`, and optionally its `cost`, whose title may give a unit as in `cost (EUR)`,
    and an `experiment` to group rows that are made together.
    By default, a grid over the controls and coordinates of each output that has an `sd`."""
    sd: dict[str, PositiveFloat | str] = {}
    """By output, the error of a reading that states none: a number, `10%` or `2% + 0.01`. By
    default, that of the output's observations."""
    choose: int = Field(1, ge=1, le=10)
    """How many candidates the best set has."""
    discrepancy: dict[str, OutputPriors] = {}
    """How far reality may be from the simulator, in outputs that no calibration has compared: `sd`
    and `length`, as in `calibration.priors`. A range is taken at its median."""

    _question: str | None = PrivateAttr(None)
    """A digest of what decides the runs after an ensemble."""

    def by_runs(self, problem: Problem) -> bool:
        """Say whether it follows an ensemble."""
        stage = problem.stages.get(Calibration.name)
        return isinstance(stage, Calibration) and stage.by_ensemble(problem)

    def settled(self, problem: Problem) -> Self:
        stage = self.model_copy()
        if self.by_runs(problem):
            calibration = problem.stage(Calibration).model_dump(mode="json", exclude_defaults=True)
            own = self.model_dump(mode="json", include={"at", "candidates"})
            stage._question = digest(calibration, own, observed_state(problem).item())
        return stage

    def scheme(self) -> object:
        return self._question

    def needs(self, problem: Problem) -> tuple[str, ...]:
        if self.by_runs(problem) and Emulation.name not in problem.stages:
            return (Calibration.name,)
        source = calibrator(problem)
        return (Emulation.name, source) if source else (Emulation.name,)

    def check(self, problem: Problem) -> None:
        require_deterministic(
            problem, self.name, "the simulator is stochastic, so it has no likelihood."
        )
        check_parameters(problem, self.name)
        plan, key, learnt = _plan(problem), self.name, _learnt(problem)
        if any(item.name == self.target and item.levels for item in prior_of(problem).inputs):
            raise SettingError(f"{key}.target", f"the categorical '{self.target}' has no sd.")
        if not plan.rows:
            reason = "list the `candidates`, or say what can be measured: `sd: {OUTPUT: ERROR}`."
            raise SettingError(key, reason)
        if self.choose > len(plan.names):
            raise SettingError(f"{key}.choose", f"there are only {len(plan.names)} candidates.")
        for name, rows in plan.rows.items():
            seen = problem.observations.get(name)
            if (
                np.isnan(rows.sd).any()
                and name not in learnt
                and (not seen or np.isnan(seen.sd).all())
            ):
                reason = f"a reading of {name} has no sd. Give it one, or `sd: {{{name}: ERROR}}`."
                raise SettingError(key, reason)
            if rows.has("relative") and problem.outputs[name].period:
                raise SettingError(key, f"{name} is an angle, whose error cannot be relative.")
        check_names(f"{key}.discrepancy", self.discrepancy, problem.outputs)
        for name, priors in self.discrepancy.items():
            if name in learnt:
                reason = "the calibration learns this: see its `priors`."
                raise SettingError(f"{key}.discrepancy.{name}", reason)
            if priors.noise:
                raise SettingError(
                    f"{key}.discrepancy.{name}.noise", f"give this under `{key}.sd`."
                )
            priors.check(problem, name, KERNELS["gp"], f"{key}.discrepancy")
        if (count := self._lacking(problem)) > _MOST_SETTINGS:
            raise SettingError(
                f"{key}.candidates",
                "an ensemble runs its members at each new setting of the controls. There are "
                f"{count:,}, and the limit is {_MOST_SETTINGS}.",
            )
        if count:
            check_room(problem, self, self.demand(problem).fewest)

    def _lacking(self, problem: Problem) -> int:
        is_due = problem.plan and problem.plan.rows and self.by_runs(problem)
        return lacking_settings(problem, _plan(problem)) if is_due else 0

    def demand(self, problem: Problem) -> Demand:
        settings = self._lacking(problem)
        runs, fewest = settings * members_wanted(problem), settings * FEWEST_MEMBERS
        return Demand(runs, batch=max(settings, 1), fewest=fewest)

    def propose(self, job: Job) -> Wave | None:
        x = missing_runs(job, _plan(job.problem))[: max(room(self, job), 0)]
        return Wave(x) if len(x) else None

    def _assumed(self, problem: Problem, name: str) -> OutputPriors | None:
        """Return the discrepancy of an output with no observations.

        Unless it is stated, the target's has none, as in its forecasts. Another has what the
        study's calibration would allow it.
        """
        is_allowed = _learnt(problem) and problem.stage(Calibration).kind(name) != "none"
        return self.discrepancy.get(
            name, OutputPriors() if is_allowed and name != self.target else None
        )

    def _unobserved(self, problem: Problem, name: str, spread: float) -> tuple[ErrorPriors, Errors]:
        assumed, rows = self._assumed(problem, name), _plan(problem).wanted[name]
        sites, kernel = single_sites(rows), KERNELS["gp" if assumed else "none"]
        priors = (assumed or OutputPriors()).errors(
            problem, name, kernel, sites, spread or 1.0, Scale()
        )
        return priors, priors.errors(np.zeros((1, priors.size)), np.ones((1, 0)))

    def compute(self, job: Job) -> xr.DataTree:
        problem, plan = job.problem, with_errors(job, _plan(job.problem))
        count = _DRAWS if len(plan.names) <= _MANY else _DRAWS // 2
        given = job, plan, count, partial(self._unobserved, problem)
        job.progress("foreseeing the readings", 0, None)
        if self.by_runs(problem):
            found = foresee_ensemble(*given)
        elif problem.space.per:
            found = foresee_specimens(*given, copies=self.choose)
        else:
            found = foresee_emulated(*given)
        learnt = _learnt(problem)
        is_said = bool(learnt) and problem.stage(Calibration).discrepancy == "none"
        exact = [n for n in plan.rows if not (is_said or n in learnt or self._assumed(problem, n))]
        return value(job, plan, found, self.choose, exact)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return choice_doubts(result)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        is_unused = problem.observations and not calibrator(problem)
        unused = ["No calibration uses the observations, so this is as before any data."]
        return summarise_choice(result) + Summary(warnings=unused if is_unused else [])


def _plan(problem: Problem) -> Plan:
    if problem.plan is None:
        raise SettingError(NextExperiment.name, "this section must name a `target`.")
    return problem.plan


def _learnt(problem: Problem) -> list[str]:
    """Name the outputs whose errors and discrepancy a calibration has learnt."""
    return list(problem.observations) if calibrator(problem) == Calibration.name else []
