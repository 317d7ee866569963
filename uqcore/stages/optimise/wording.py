"""The words that an optimum and a front share: on designs, their limits, and their search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.angles import nearest
from uqcore.arrays import Array
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.optimise.result import Kept, Searched
from uqcore.stages.optimise.searches import searched_space
from uqcore.stages.optimise.trust import NO_DESIGN, optimum_doubts
from uqcore.stages.problem import Problem
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.testing import searched_sentence, tested_sentence
from uqcore.stages.summary import Summary, Table
from uqcore.wording import amount, chance, counted, exact, interval, listing, number, rough


@dataclass(frozen=True)
class Asked:
    """What a study asked of `optimise`."""

    problem: Problem
    aims: Sequence[Aim]
    limits: Sequence[Limit]
    allowed: Array
    """The probability with which each may be broken, if it is random."""
    is_random: bool
    """Whether a design's outputs are."""
    calibrated: bool

    @cached_property
    def searched(self) -> Space:
        return searched_space(self.problem)

    @property
    def required(self) -> list[str]:
        return [limit.words(self.problem, kept=True) for limit in self.limits]

    @property
    def conditions(self) -> list[str]:
        """Word the limits, each with any probability that was asked of it."""
        each = self.required
        if self.is_random:
            pairs = zip(each, 1 - self.allowed, strict=True)
            each = [f"{words} with a probability of at least {exact(p)}" for words, p in pairs]
        subject = "Each design" if len(self.aims) > 1 else "It"
        margin = (
            "" if self.is_random else ". No safety factor is added, so a limit may be only just met"
        )
        return [f"{subject} keeps {listing(each)}{margin}."] if each else []

    def design(self, x: Array, without: Sequence[str] = ()) -> str:
        """Word a design, as `depth = 70 mm and width = 20 mm`."""
        each = [
            pair
            for pair in zip(self.searched.inputs, x, strict=True)
            if pair[0].name not in without
        ]
        return listing([f"{i.name} = {amount(written(i, at, 0.0), i.unit)}" for i, at in each])

    def kept(self, kept: Kept) -> list[str]:
        """Word each limit's output, or if that is random the probability of breaking it."""
        low = kept.value if kept.value_low is None else kept.value_low
        high = kept.value if kept.value_high is None else kept.value_high
        if self.is_random:
            risks = zip(1 - kept.value, 1 - high, 1 - low, strict=True)
            return [chance(*ends) for ends in risks]
        words = []
        for limit, *ends in zip(self.limits, kept.value, low, high, strict=True):
            if period := self.problem.outputs[limit.output].period:
                ends = [float(nearest(end, limit.threshold, period)) for end in ends]
            words.append(with_interval(ends, abs(ends[0]) * 1e-4))
        return words

    def kept_table(self, kept: Kept, where: str) -> Table:
        heading = "Value" if kept.value_low is None else "Value (95%)"
        header = ["Limit", "Probability of breaking it" if self.is_random else heading]
        rows = list(zip(self.required, self.kept(kept), strict=True))
        return Table(f"The limits at the {where}", header, rows)

    def infeasible(self, found: Searched, kept: Kept) -> Summary:
        """Say which design came nearest, and which limit is in its way."""
        said = NO_DESIGN
        if found.nearest and found.broken:
            how = "which it breaks with probability" if self.is_random else "where it gives"
            missed = [f"{self.required[k]}, {how} {self.kept(kept)[k]}" for k in found.broken]
            [x] = self.searched.matrix({name: [at] for name, at in found.nearest.items()})
            said += f" The nearest is at {self.design(x)}."
            said += f" In its way is {'; and '.join(missed)}."
            if self.is_random and np.all(1 - np.asarray(kept.value_high) <= self.allowed):
                said += " It may yet be kept often enough: the runs are too few to tell."
        return Summary([said], tables=[self.kept_table(kept, "nearest miss")])

    def of_search(self, found: Searched, answer: str) -> Summary:
        """Say what was left random, what the search took, and how it was tested."""
        findings, tests = [], []
        random = [name for name in self.problem.space.names if name not in self.searched.names]
        if found.noise:
            sizes = listing([f"{rough(sd)} in {name}" for name, sd in found.noise.items()])
            how = (
                "The answer allows for it." if random else "The answer is for the trend without it."
            )
            findings.append(f"The runs show noise, as from a mesh, with an sd of {sizes}. {how}")
        if random:
            how = ", as calibration leaves them" if self.calibrated else ""
            findings.append(
                f"Only the controls were chosen, with {listing(random)} left uncertain{how}."
            )
        if added := found.added:
            findings.append(searched_sentence(added, found.batches, self.problem))
        is_sound = not any(optimum_doubts(found, self.problem, "optimise"))
        if found.confirmed is not None and is_sound:
            own = ""
            if (aim := self.aims[0]).functional:
                value = amount(number(found.confirmed), aim.unit(self.problem))
                own = f" Those runs alone give {value}. The answer's interval was then widened, "
                own += "as far as needed, to hold the interval of that estimate too."
            tests.append(
                f"{answer} was tested by {counted(found.confirming, 'fresh run')} at those inputs, "
                f"after it was chosen, and no other choice then looked clearly better.{own}"
            )
        if found.tests and is_sound:
            where = "near it or where a better one might be"
            where = "at or near that design" if random else where
            tests.append(tested_sentence(found.tests, answer, where))
        warnings = [
            "Inputs at which runs fail were not searched. No run confirms what is predicted there, "
            "so a better answer is not ruled out."
        ] * (found.failures and not found.crashing)
        limits = [(side.output, side.threshold) for limit in self.limits for side in limit.sides]
        return Summary(findings + tests, warnings, assurances=tests, limits=limits)


def with_interval(ends: Sequence[float] | Array, finest: float) -> str:
    """Word an estimate and the two ends of its interval, with no digit beyond `finest`."""
    width = ends[2] - ends[1]
    if width < finest / 100:  # its ends would differ only if they fell on two sides of a digit
        return number(ends[0], finest)
    return interval(ends[0], ends[1], ends[2], max(width, finest))


def written(item: Input, x: float, error: float) -> str:
    """Write an input's value with the digits that its error, or else its range, calls for."""
    if item.discrete:
        return str(item.typed(x))
    scale = (
        abs(x)
        if item.logarithmic
        else float(item.distribution.ppf(0.9) - item.distribution.ppf(0.1))
    )
    return number(x, max(error, 1e-3 * scale))
