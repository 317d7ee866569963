"""Runs to come within 1% of a constrained optimum, beside egobox.

python benchmarks/search/constrained.py [NAME ...] [--seeds 3] [--batch 1] [--budget 100] [--peer]

The problems are the usual ones of the engineering-design literature, in their usual units.
"""

import argparse
import tempfile
import time

import numpy as np

import uqcore


def gramacy(a, b):
    return a + b, 1.5 - a - 2 * b - np.sin(2 * np.pi * (a * a - 2 * b)) / 2, a * a + b * b - 1.5


def pressure_vessel(wall, cap, radius, length):
    cost = 0.6224 * wall * radius * length + 1.7781 * cap * radius**2
    cost += 3.1661 * wall**2 * length + 19.84 * wall**2 * radius
    volume = np.pi * radius**2 * length + 4 / 3 * np.pi * radius**3
    return cost, 0.0193 * radius - wall, 0.00954 * radius - cap, 1_296_000 - volume


def welded_beam(weld, length, depth, width):
    arm = np.sqrt(length**2 + (weld + depth) ** 2) / 2
    inertia = 8**0.5 * weld * length * (length**2 / 12 + ((weld + depth) / 2) ** 2)
    primary = 6000 / (2**0.5 * weld * length)
    secondary = 6000 * (14 + length / 2) * arm / inertia
    shear = np.sqrt(primary**2 + primary * secondary * length / arm + secondary**2)
    critical = 4.013 * 5e6 * depth * width**3 / 196 * (1 - depth / 28 * 0.625**0.5)
    return (
        1.10471 * weld**2 * length + 0.04811 * depth * width * (14 + length),
        shear - 13_600,
        504_000 / (width * depth**2) - 30_000,
        weld - width,
        2.1952 / (width * depth**3) - 0.25,
        6000 - critical,
    )


def speed_reducer(face, module, teeth, span1, span2, shaft1, shaft2):
    weight = 0.7854 * face * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
    for span, shaft in ((span1, shaft1), (span2, shaft2)):
        weight += shaft**2 * (7.4777 * shaft + 0.7854 * span - 1.508 * face)
    pitch = module * teeth
    return (
        weight,
        27 / (face * module * pitch) - 1,
        397.5 / (face * pitch**2) - 1,
        1.93 * span1**3 / (pitch * shaft1**4) - 1,
        1.93 * span2**3 / (pitch * shaft2**4) - 1,
        10 * np.sqrt((745 * span1 / pitch) ** 2 + 16.9e6) / shaft1**3 - 1100,
        10 * np.sqrt((745 * span2 / pitch) ** 2 + 157.5e6) / shaft2**3 - 850,
        pitch - 40,
        5 - face / module,
        face / module - 12,
        (1.5 * shaft1 + 1.9) / span1 - 1,
        (1.1 * shaft2 + 1.9) / span2 - 1,
    )


def g07(x1, x2, x3, x4, x5, x6, x7, x8, x9, x10):
    cost = x1**2 + x2**2 + x1 * x2 - 14 * x1 - 16 * x2 + (x3 - 10) ** 2 + 4 * (x4 - 5) ** 2
    cost += (x5 - 3) ** 2 + 2 * (x6 - 1) ** 2 + 5 * x7**2 + 7 * (x8 - 11) ** 2
    return (
        cost + 2 * (x9 - 10) ** 2 + (x10 - 7) ** 2 + 45,
        4 * x1 + 5 * x2 - 3 * x7 + 9 * x8 - 105,
        10 * x1 - 8 * x2 - 17 * x7 + 2 * x8,
        -8 * x1 + 2 * x2 + 5 * x9 - 2 * x10 - 12,
        3 * (x1 - 2) ** 2 + 4 * (x2 - 3) ** 2 + 2 * x3**2 - 7 * x4 - 120,
        5 * x1**2 + 8 * x2 + (x3 - 6) ** 2 - 2 * x4 - 40,
        x1**2 + 2 * (x2 - 2) ** 2 - 2 * x1 * x2 + 14 * x5 - 6 * x6,
        (x1 - 8) ** 2 / 2 + 2 * (x2 - 4) ** 2 + 3 * x5**2 - x6 - 30,
        -3 * x1 + 6 * x2 + 12 * (x9 - 8) ** 2 - 7 * x10,
    )


REDUCER = [(2.6, 3.6), (0.7, 0.8), (17, 28), (7.3, 8.3), (7.8, 8.3), (2.9, 3.9), (5, 5.5)]
# The cost and the constraints, each of which must be at most 0; the ranges; and the least cost.
PROBLEMS = {
    "gramacy": (gramacy, 2 * [(0, 1)], 0.599788),
    "pressure_vessel": (pressure_vessel, [(0, 10), (0, 10), (10, 50), (150, 200)], 5885.3328),
    "welded_beam": (welded_beam, [(0.125, 10)] + 3 * [(0.1, 10)], 1.724852),
    "speed_reducer": (speed_reducer, REDUCER, 2996.3482),
    "g07": (g07, 10 * [(-10, 10)], 24.306209),
}


def first_within(table, least, slack=0.0):
    """Return the number of the first run within 1%, from rows of a cost and its constraints."""
    good = (table[:, 0] <= 1.01 * least) & (table[:, 1:] <= slack).all(1)
    return int(good.argmax()) + 1 if good.any() else np.inf


def ours(name, seed, batch, budget):
    """Raise the budget in steps, so that the search ends soon after it gets there."""
    function, ranges, least = PROBLEMS[name]
    outputs = [f"y{k}" for k in range(len(function(*np.mean(ranges, axis=1))))]
    with tempfile.TemporaryDirectory() as store:
        for runs in [*range(len(ranges) + 13, budget, 12), budget]:
            study = uqcore.Study(
                seed=seed,
                inputs={f"x{i}": {"uniform": ends} for i, ends in enumerate(ranges)},
                simulator=lambda **x: dict(zip(outputs, function(*x.values()), strict=True)),
                outputs=outputs,
                only=["optimise"],
                optimise={
                    "minimise": "y0",
                    "subject_to": {output: {"below": 0} for output in outputs[1:]},
                    "batch": batch,
                    "budget": runs,
                },
                store=store,
            )
            results = uqcore.run(study, workers=1, report=False)
            needed = first_within(results.table("runs")[outputs].to_numpy(), least)
            if needed < np.inf or results.runs.sizes["run"] < runs:
                break
        found = results["optimise"]
        return (
            needed,
            found["value"].item() / least,
            found["value"] - found["regret"] <= 1.0001 * least,
        )


def peer(name, seed, budget):
    """egobox's answers may break a constraint by 1e-4, and are allowed to."""
    import egobox

    function, ranges, least = PROBLEMS[name]
    count = len(function(*np.mean(ranges, axis=1))) - 1
    search = egobox.Egor([[float(end) for end in ends] for ends in ranges], n_cstr=count)
    found = search.minimize(lambda x: np.column_stack(function(*x.T)), max_iters=budget, seed=seed)
    return first_within(np.asarray(found.result.y_doe), least, 1e-4)


def three_limits(seed, batch):
    """Youn and Choi's problem: two means to choose, and three limits that hold at three sd."""

    def simulate(mean_a, mean_b, error_a, error_b):
        a, b = mean_a + error_a, mean_b + error_b
        second = (a + b - 5) ** 2 / 30 + (a - b - 12) ** 2 / 120
        return {"cost": a + b, "g1": a * a * b / 20, "g2": second, "g3": 80 / (a * a + 8 * b + 5)}

    mean, error = {"uniform": [0, 10], "control": True}, {"normal": {"mean": 0, "sd": 0.3}}
    limits = {name: {"above": 1, "probability": 1 - 1.3499e-3} for name in ("g1", "g2", "g3")}
    with tempfile.TemporaryDirectory() as store:
        study = uqcore.Study(
            seed=seed,
            inputs={"mean_a": mean, "mean_b": mean, "error_a": error, "error_b": error},
            simulator=simulate,
            outputs=["cost", *limits],
            only=["optimise"],
            optimise={"minimise": "cost", "subject_to": limits, "budget": 80, "batch": batch},
            store=store,
        )
        results = uqcore.run(study, workers=1, report=False)
    location = results["optimise"]["location"].values
    tried = simulate(*location, *np.random.default_rng(0).normal(0, 0.3, (2, 2_000_000)))
    worst = max(np.mean(tried[name] < 1) for name in limits) / 1.3499e-3
    runs = results.runs.sizes["run"]
    return f"{location.sum() / 6.72891:.4f} of the least, {runs} runs, {worst:.2f} of the risk"


def main(names, seeds, batch, budget, with_peer):
    for name in names:
        start = time.process_time()
        if name == "three_limits":
            print(name, *(three_limits(seed, max(batch, 4)) for seed in range(seeds)), sep="\n  ")
        else:
            runs, ratios, held = np.array([ours(name, s, batch, budget) for s in range(seeds)]).T
            print(f"{name}: runs {runs}, cost over the least {ratios.round(4)}, regret held {held}")
            if with_peer:
                print("  egobox: runs", [peer(name, seed, budget) for seed in range(1, seeds + 1)])
        print(f"  {time.process_time() - start:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*PROBLEMS, "three_limits"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--peer", action="store_true", dest="with_peer")
    main(**vars(parser.parse_args()))
