"""Runs, rounds and time to the answer of the search, on a simulated clock.

python benchmarks/search/rounds.py [NAME ...] [--seeds 5] [--hurry] [--sleep SECONDS] > FILE.csv
python benchmarks/search/rounds.py --compare BEFORE.csv AFTER.csv

Run times are lognormal, with a median of 1 and sigma 0.7. The problems are those of
reliability.py and constrained.py with the default settings, and one that asks three questions. With
`--sleep`, real workers sleep for so many seconds in a typical run.
"""

import argparse
import csv
import heapq
import random
import sys
import tempfile
import time
from pathlib import Path

import constrained
import numpy as np
import pandas as pd
import reliability
from scipy import stats
from threadpoolctl import threadpool_limits

import uqcore
from uqcore.runner.driver.threads import ThreadPool
from uqcore.simulators.base import Run
from uqcore.store.runs.records import Record
from uqcore.study.changes import settle_change
from uqcore.study.loop import update
from uqcore.study.results import results_of
from uqcore.study.running import Calls
from uqcore.study.steps.datasets import points_of
from uqcore.study.steps.simulating import simulate

WORKERS = 16
SIGMA = 0.7
CHOOSING = 0.01  # of a typical run: half a minute, where runs take an hour


class Clock(Calls):
    """Makes the runs in this process, and counts the time that they would take on `WORKERS`."""

    def __init__(self):
        super().__init__(report=False)
        self.now, self.rounds, self.spans = 0.0, 0, []
        self.queue, self.running = [], []

    def start_runs(self):
        while self.queue and len(self.running) < WORKERS:
            point = self.queue.pop(0)
            end = self.now + np.random.default_rng(int(point.key, 16)).lognormal(0, SIGMA)
            self.spans.append((self.now, end))
            heapq.heappush(self.running, (end, len(self.spans), point))

    def end_a_run(self, study):
        self.now, number, point = heapq.heappop(self.running)
        run = Run(point.inputs, point.seed, number, study.folder.path)
        outcome = study.simulator.execute(run, study.problem.outputs)
        seconds = self.now - self.spans[number - 1][0]
        study.ledger.add(
            [Record(point, study.version, 1, outcome, outcome.status, seconds, number)]
        )
        self.start_runs()

    def simulate(self, study, stage, *datasets):
        points = points_of(study.problem, datasets)
        self.queue = [point for point in points if point.key not in study.ledger.records]
        self.rounds += bool(self.queue)
        self.now += CHOOSING * bool(self.queue)
        self.start_runs()
        while self.running:
            self.end_a_run(study)
        return simulate(study, points, ThreadPool)

    def hurry(self, study, stages, *datasets):
        """As the dispatcher does: the runs go on while the next ones are chosen."""
        from uqcore.study.steps.hurrying import Hurry

        search = Hurry(study, stages, points_of(study.problem, datasets))
        self.queue = [point for point in search.points if point.key not in study.ledger.records]
        self.start_runs()
        while self.running or not search.is_over:
            if size := search.wanted(WORKERS, len(self.queue)):
                chosen, ready = search.look(size)(), self.now + CHOOSING
                while self.running and self.running[0][0] < ready:
                    self.end_a_run(study)
                self.now, self.rounds = ready, self.rounds + 1
                self.queue += search.take(chosen, CHOOSING)
                if search.is_resting:
                    self.queue = search.withdraw(self.queue)
                self.start_runs()
            else:
                self.end_a_run(study)
        return simulate(study, search.points, ThreadPool)


def busy(spans):
    """Return the share of the workers' time that is used until the last run starts."""
    starts, ends = np.transpose(spans)
    return (np.minimum(ends, starts.max()) - starts).sum() / (WORKERS * starts.max())


def on_the_clock(sections):
    """Return a study's results, each run's start and end, the rounds, and the whole time."""
    study, clock = uqcore.Study(**sections), Clock()
    with study.folder.writing(), threadpool_limits(1):
        settle_change(study)
        update(study, clock)
    return results_of(study), clock.spans, clock.rounds, clock.now


def asleep(sections, seconds):
    """The same on real workers, in units of a typical run. Its time counts from the first start."""
    function, log = sections["simulator"], Path(sections["store"]).with_name("spans")

    def sleeper(**inputs):
        start = time.time()
        time.sleep(seconds * random.Random(repr(inputs)).lognormvariate(0, SIGMA))
        with log.open("a") as file:
            print(start, time.time(), file=file)
        return function(**inputs)

    study = uqcore.Study(**sections | {"simulator": sleeper})
    results = uqcore.run(study, workers=WORKERS, report=False)
    spans = np.loadtxt(log)
    spans, end = (spans - spans.min()) / seconds, (time.time() - spans.min()) / seconds
    return results, spans, len(np.unique(results.runs["run_wave"])), end


def three_questions(a, b, c, d):
    load = a + 0.4 * np.sin(2 * b) + 0.25 * c * c + 0.3 * a * d
    return {"load": load, "cost": (a - 0.3) ** 2 + 0.5 * (b + d) ** 2 + np.cos(c) + 0.3 * d * d}


def sections_of(name):
    """Return a problem's study, and a function of its results: its error, and if that is stated."""
    if name in reliability.PROBLEMS:
        inputs, margin, truth, _ = reliability.PROBLEMS[name]

        def score(results):
            found = results["reliability"]
            low, high = found["probability_low"].item(), found["probability_high"].item()
            return abs(found["probability"].item() / truth - 1), low <= truth <= high

        study = {"inputs": inputs, "simulator": margin, "outputs": ["margin"]}
        failure = {"failure": {"margin": {"below": 0}}}
        return study | {"only": ["reliability"], "reliability": failure}, score
    if name in constrained.PROBLEMS:
        function, ranges, least = constrained.PROBLEMS[name]
        outputs = [f"y{k}" for k in range(len(function(*np.mean(ranges, axis=1))))]

        def score(results):
            value, regret = (results["optimise"][key].item() for key in ("value", "regret"))
            return value / least - 1, value - regret <= 1.0001 * least

        return {
            "inputs": {f"x{i}": {"uniform": ends} for i, ends in enumerate(ranges)},
            "simulator": lambda **x: dict(zip(outputs, function(*x.values()), strict=True)),
            "outputs": outputs,
            "only": ["optimise"],
            "optimise": {"minimise": "y0", "subject_to": {y: {"below": 0} for y in outputs[1:]}},
        }, score

    def score(results):
        # The load is linear in a, so only the other three inputs need a sample.
        b, c, d = stats.norm.ppf(stats.qmc.Sobol(3, rng=0).random_base2(20)).T
        at_0, at_1 = (three_questions(a, b, c, d)["load"] for a in (0, 1))
        truth, found = stats.norm.sf((5 - at_0) / abs(at_1 - at_0)).mean(), results["reliability"]
        low, high = found["probability_low"].item(), found["probability_high"].item()
        return abs(found["probability"].item() / truth - 1), low <= truth <= high

    return {
        "inputs": {name: {"normal": {"mean": 0, "sd": 1}} for name in "abcd"},
        "simulator": three_questions,
        "outputs": ["load", "cost"],
        "only": ["design", "refine", "reliability", "optimise"],
        "reliability": {"failure": {"load": {"above": 5}}},
        "optimise": {"minimise": "cost"},
    }, score


def measure(name, seed, hurry, sleep):
    sections, score = sections_of(name)
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        sections |= {"seed": seed, "store": f"{folder}/s.uq"} | ({"hurry": True} if hurry else {})
        results, spans, rounds, end = asleep(sections, sleep) if sleep else on_the_clock(sections)
        error, held = score(results)
    figures = {"time": end, "busy": busy(spans), "error": error}
    row = {"problem": name, "seed": seed, "runs": len(spans), "rounds": rounds}
    row |= {key: f"{value:.4g}" for key, value in figures.items()}
    return row | {"held": int(held), "cpu": round(time.process_time() - start)}


def compare(before, after):
    """Print each problem's geometric mean, over the seeds, of the second file over the first."""
    first, second = (pd.read_csv(file, index_col=["problem", "seed"]) for file in (before, after))
    first, second = first.align(second, join="inner", axis=0)
    logs = np.log((second / first)[["runs", "rounds", "time"]]).groupby("problem").mean()
    table = np.exp(logs).join(second[["busy", "held"]].groupby("problem").mean())
    table["error before"] = first["error"].groupby("problem").median()
    table["error after"] = second["error"].groupby("problem").median()
    print(table.round(3).to_string())
    single = logs.drop("three_questions", errors="ignore")
    print("all with one question:", np.exp(single.mean()).round(2).to_dict())
    print(f"busy {second['busy'].mean():.2f}; held {first['held'].mean():.2f} before, ", end="")
    print(f"{second['held'].mean():.2f} after, in {len(second)} studies")


if __name__ == "__main__":
    every = ["three_questions", *reliability.PROBLEMS, *constrained.PROBLEMS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=every)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--hurry", action="store_true")
    parser.add_argument("--sleep", type=float)
    parser.add_argument("--compare", nargs=2)
    given = parser.parse_args()
    if given.compare:
        sys.exit(compare(*given.compare))
    writer = None
    for seed in range(given.first_seed, given.seeds):
        for name in given.names:
            row = measure(name, seed, given.hurry, given.sleep)
            if not writer:
                writer = csv.DictWriter(sys.stdout, list(row), lineterminator="\n")
                writer.writeheader()
            writer.writerow(row)
            sys.stdout.flush()
