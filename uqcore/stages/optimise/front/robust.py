"""Seeking a Pareto front of statistics, while some inputs stay random."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.constrained import SURE
from uqcore.analysis.adaptive.lookahead import Acquisition, stakes_removed
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.adaptive.robust import widened_scores
from uqcore.analysis.fronts.criteria import Average, Risk, log_risk
from uqcore.analysis.fronts.evolution import FrontSearch
from uqcore.analysis.fronts.hypervolume import knee
from uqcore.analysis.fronts.uncertain import Outlook, designs_wanted
from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.sampling import Centres
from uqcore.arrays import Array
from uqcore.stages.averaging.statistics import statistic
from uqcore.stages.job import Job
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.optimise.front.result import DESIGN, front_of_statistics, objectives_of
from uqcore.stages.optimise.robust import ATTEMPTS, GAP_PER_TOLERANCE, OverRandomInputs
from uqcore.stages.optimise.searches import searched_space
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.question import Notes, Standing, over_tolerance
from uqcore.stages.search.scouts import REACH, USUAL, edge_scouts, ends_of
from uqcore.wording import whole_percent

_DESIGNS = "designs"  # the note of a look's front, from which the next one starts
_GENERATIONS, _CHILDREN = 3, 32  # few, as each design costs a sample, and the next look goes on
_OUTCOMES, _TAIL_SAMPLE = 32, 128  # for one look. They rank designs, and give no figure
_FINAL_EFFORT = 3  # times those, for the answer
_RISK_SAMPLE = 6000  # which gives a probability of the answer to about 3%
_ANCHORS = 3  # designs along the front, at which the ways to a tail are found
_ANCHOR_RISK = 1e-4  # an objective's sample is centred on the way to this, midway to `LEAST_RISK`
_OFFERED = 400  # candidates for a batch, whose lookahead costs their square
_TRIES = 20  # settings of the other inputs, for one at which an end is allowed


class RobustFront(OverRandomInputs):
    """Runs go where the front is least known, until its two extremes nearly agree."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator", *super().needs(problem))  # the first for the report's sliders

    @property
    def thresholds(self) -> list[Limit | None]:
        return [*(aim.event for aim in self.aims), *self.limits]

    def _starts(self, job: Job) -> Array:
        """Return the last look's front in its order, or else the latest runs' designs."""
        earlier = [notes[_DESIGNS] for notes in job.notes if len(notes.get(_DESIGNS, ()))]
        return earlier[-1] if earlier else super()._starts(job)

    def _criteria(self, job: Job, belief: Belief, *, is_final: bool) -> list[Average | Risk]:
        effort, starts = _FINAL_EFFORT if is_final else 1, self._starts(job)
        anchors = starts[np.unique(np.linspace(0, len(starts) - 1, _ANCHORS).round().astype(int))]
        margins = self.margins(belief)
        margins = self.widened(job, margins) if is_final else margins
        shared = self.random_search(job, belief, self.aims[0], margins[0])

        def average(margin: Margin, aim: Aim) -> Average:
            which = statistic(aim.functional or "mean")
            search = replace(shared, objective=margin, statistic=which)
            return Average(search, search.outcomes(effort * _OUTCOMES if aim.functional else 2))

        def risk(margin: Margin, allowed: float | None) -> Risk:
            search = replace(shared, objective=margin)
            tails = [search.tail(margin, 1 - (allowed or _ANCHOR_RISK), x).centres for x in anchors]
            shares = np.concatenate([each.shares for each in tails]) / len(tails)
            centres = Centres(np.vstack([each.means for each in tails]), shares).on_the_way()
            return Risk(search, *centres.sample(effort * _TAIL_SAMPLE, search.rng), allowed)

        each = zip(margins, self.aims, strict=False)
        objectives = [risk(m, None) if aim.event else average(m, aim) for m, aim in each]
        return [*objectives, *map(risk, margins[len(self.aims) :], self.allowed)]

    def _search(self, criteria: Sequence[Average | Risk], effort: int = 1) -> FrontSearch:
        m, first = len(self.aims), criteria[0].search
        sizes = effort * _GENERATIONS, _CHILDREN
        return FrontSearch(criteria[:m], criteria[m:], first.domain, first.rng, *sizes)

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        criteria = self._criteria(job, belief, is_final=False)
        outlook, rng = Outlook(self._search(criteria), self._starts(job)), job.rng("runs", job.size)
        space, front = job.problem.space, outlook.front

        def offer(count: int) -> tuple[Array, Array]:
            """Return points, and `(criteria, points)` how much of the front's error is at each."""
            designs, stakes = outlook.stakes()
            each = max(2, max(_OFFERED, 2 * count) // stakes.size)
            x = np.concatenate([criterion.telling(designs, each) for criterion in criteria])
            spread = np.repeat(stakes.T, x.shape[1], axis=1)
            own = np.eye(len(criteria))[:, :, None] * spread
            x = x.reshape(-1, len(space))
            return x, own.reshape(len(criteria), -1) * space.allows(x)

        def acquisitions(count: int) -> list[Acquisition]:
            x, stakes = offer(count)
            emulators = [each.margin.emulator for each in criteria]
            return [Acquisition(x, emulators, stakes_removed(stakes))]

        def tests(count: int) -> Array:
            """After any scouts, one in four is far out, and the rest where the error is."""
            x, stakes = offer(count)
            shares = stakes.sum(0) + 1e-300
            x, inputs = rng.choice(x, count, p=shares / shares.sum()), criteria[0].search.inputs
            far = inputs.points(widened_scores(rng.standard_normal((count, inputs.dimension))))
            x[1::4, space.parameters] = far[1::4, space.parameters]
            return np.vstack([scouts(), x])

        @cache
        def scouts() -> Array:
            return _scouts(job, belief, criteria[0].search.inputs, front.x, rng)

        answer = (
            f"the front is known to {whole_percent(outlook.gap)}" if len(front.attained) else ""
        )
        gap = over_tolerance(outlook.gap, GAP_PER_TOLERANCE * self.tolerance)
        standing = self.standing(job, answer, gap, before, acquisitions, tests)
        designs = front.x[front.values[:, 0].argsort()]
        notes, batch = {**standing.notes, _DESIGNS: designs}, self.batch(job.problem, job.size)
        return replace(standing, notes=notes, tests_wanted=lambda: len(scouts()) + batch)

    def result(self, job: Job) -> xr.DataTree:
        belief = Belief(job)
        criteria = self._criteria(job, belief, is_final=True)
        outlook = Outlook(self._search(criteria), self._starts(job))
        x, risks = self._checked(criteria, outlook.front.x)
        middle = outlook.front.x[knee(outlook.front.values)]
        inputs = replace(criteria[0].search.inputs, design=middle)
        each = zip(self.aims, criteria, outlook.frame.span, strict=False)
        sizes = {a.name: c.margin.scale if a.is_unitless else span for a, c, span in each}
        about = self.searched(job) | {
            "room": outlook.room,
            "noise": self.noise(job, belief, inputs),
            "discrepancy": self.discrepancy(job, belief, inputs, sizes),
        }

        estimators = list(map(partial(self._estimator, job), self.aims, criteria))

        def estimates(design: Array) -> tuple[Array, Array]:
            values, merits = zip(*(each(design) for each in estimators), strict=True)
            return np.array(values), np.array(merits)

        result = front_of_statistics(self, outlook.search.domain.space, x, risks, estimates, about)
        if (front := result["front"].dataset).sizes[DESIGN]:
            x, values = searched_space(job.problem).matrix(front), objectives_of(front, self.aims)
            result.attrs["crashing"] = self.crashing(belief, inputs, x, values[..., 0])
        return result

    def _estimator(
        self, job: Job, aim: Aim, criterion: Average | Risk
    ) -> Callable[[Array], tuple[Array, float]]:
        """Return what gives an objective with its interval, and its value on the search's scale."""
        search = criterion.search
        estimate = None if aim.event else self.estimator(job, aim, search)

        def estimated(design: Array) -> tuple[Array, float]:
            if not estimate:
                risk = search.risk(criterion.margin, design, _RISK_SAMPLE)
                return risk if aim.sign > 0 else 1 - risk[[0, 2, 1]], float(log_risk(risk[0]))
            if aim.functional:
                ends = estimate(design)
            else:
                ends = np.repeat(search.values(design[None], criterion.u), 3)
            return ends, aim.sign * ends[0]

        return estimated

    def _checked(self, criteria: Sequence[Average | Risk], starts: Array) -> tuple[Array, Array]:
        """Return designs along the front, and `(n, limits, 3)` their risks from larger samples.

        Where an interval passes what is allowed, another design is sought for a lower risk.
        """
        m, wanted = len(self.aims), designs_wanted(len(self.aims))
        limits = [each for each in criteria[m:] if isinstance(each, Risk)]
        x, risks, known = starts[:0], np.zeros((0, len(limits), 3)), np.zeros((0, m))
        aimed_at = self.allowed
        for attempt in range(ATTEMPTS):
            stricter = [replace(r, allowed=p) for r, p in zip(limits, aimed_at, strict=True)]
            search = self._search([*criteria[:m], *stricter], 1 if attempt else _FINAL_EFFORT)
            search = replace(search, caution=np.repeat([0, SURE], [m, len(limits)]))
            found = search.front(np.vstack([starts, x]), wanted - len(known), known)
            each = [[r.search.risk(r.margin, at, _RISK_SAMPLE) for r in limits] for at in found.x]
            new = np.reshape(each, (len(found.x), len(limits), 3))
            x, risks = np.vstack([x, found.x]), np.concatenate([risks, new])
            holds = (new[..., 2] <= self.allowed).all(1)
            known = np.vstack([known, found.values[holds]])
            if holds.all() or not len(found.attained):
                break
            aimed_at = self.cut(aimed_at, new)
        return x, risks


def _scouts(
    job: Job, belief: Belief, inputs: InputDistribution, designs: Array, rng: np.random.Generator
) -> Array:
    """Return a point at each end of a random input that no run has reached, at some `designs`."""
    space = job.problem.space
    if inputs.posterior:  # whose ends are not the prior's
        return job.x[:0]
    controls = [space.inputs[j] for j in space.controls]
    found, taken = [job.x[:0]], job.with_alike.asked
    held = [
        space.at({c.name: c.typed(x) for c, x in zip(controls, at, strict=True)}) for at in designs
    ]
    for end in ends_of(held[0], REACH):
        if not end.is_reached(space, taken):
            others = rng.standard_normal((_TRIES, len(space))).clip(-USUAL, USUAL)
            found.append(edge_scouts(held[rng.integers(len(held))], [end], others, space.allows))
    x = np.vstack(found)
    return x[belief.failures.safe(x)]
