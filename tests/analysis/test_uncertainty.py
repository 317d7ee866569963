import numpy as np
import pytest
from intervals import assert_calibrated
from scipy import stats
from studies import finish, report, summary, write_study

from uqcore import fit_emulator, load_study
from uqcore.analysis.uncertainty.closed_form import exact_mean
from uqcore.analysis.uncertainty.contours import LeftOutRuns
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.analysis.uncertainty.monte_carlo import paired_statistics, sample_statistics
from uqcore.analysis.uncertainty.propagation import Evaluations, moments, tails
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.errors import InputError
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.spec.inputs.distributions import Tabulated
from uqcore.stages.uncertainty.sample_ends import other_ends

NORMALS = "{a: {normal: {mean: 0, sd: 1}}, b: {normal: {mean: 0, sd: 1}}}"
NO_EMULATOR = "design: false\nvalidation: false\nemulator: false\n"


def files(returns, settings, inputs=NORMALS, outputs="{y: {}}", rest=""):
    text = f"inputs: {inputs}\nsimulator: {{python: 'model.py:f'}}\n"
    text += f"outputs: {outputs}\nsensitivity: false\nuncertainty: {settings}\n{rest}"
    code = f"import numpy as np\ndef f(a, b):\n    return {returns}"
    return {"text": text, "model_py": code}


def covers(node, name, truth):
    return np.all((node[f"{name}_low"].values <= truth) & (truth <= node[f"{name}_high"].values))


@pytest.mark.parametrize(("shift_sd", "noise"), [(0.0, 0.0), (0.5, 0.0), (0.0, 0.75)])
def test_the_emulators_share_and_the_noise_are_told_apart_from_the_inputs(shift_sd, noise):
    """The function is 10 + x, shifted by an unknown N(0, shift_sd^2), and runs have their noise."""
    rng, shifts = np.random.default_rng(0), shift_sd * stats.norm.ppf((np.arange(199) + 0.5) / 199)
    one, samples = np.ones(1), list(stats.norm.ppf(rng.random((8, 4096, 1))))
    surrogate = Surrogate(
        10 * one,
        one[:, None],
        lambda x: x[None],
        lambda x: x + rng.permutation(shifts)[:, None, None],
        0 * one,
        noise**2 * one,
    )
    scores = Evaluations.of(surrogate, samples)
    found = moments(surrogate, scores, 20, rng=rng) | tails(
        surrogate, scores, 20, [0.9], [11], rng=rng
    )

    sd, whole = np.hypot(1, noise), np.sqrt(1 + shift_sd**2 + noise**2)
    assert found["mean"].high == pytest.approx(10 + 1.96 * shift_sd, abs=0.05)
    assert found["sd"].value == pytest.approx(sd, abs=0.02)
    assert found["quantile"].value == pytest.approx(10 + 1.2816 * sd, abs=0.04)
    assert found["exceedance"].value == pytest.approx(stats.norm.sf(1 / whole), abs=0.01)
    assert found["inputs_range_high"] == pytest.approx(11.96, abs=0.05)
    assert found["range_high"] == pytest.approx(10 + 1.96 * whole, abs=0.06)
    assert found["emulator_share"] == pytest.approx((shift_sd / whole) ** 2, abs=0.01)
    assert found["noise_share"] == pytest.approx((noise / whole) ** 2, abs=0.01)


@pytest.mark.parametrize("options", [{}, {"kernel": "gaussian"}, {"form": "anova"}])
def test_the_closed_form_of_the_mean_is_that_of_the_drawn_functions(options):
    space = Space((Input("a", stats.norm(1, 2)), Input("b", stats.uniform(3, 4))))
    x, rng = space.sample(15, rng=0), np.random.default_rng(1)
    y = np.sin(x[:, 0]) + np.cos(x[:, 1]) * x[:, 0]
    emulator = fit_emulator(x, y, rng=0, pool="single", **options)
    points = space.from_unit(Sampler(1024, np.arange(2), rng).points(1)[0])
    mean, covariance = emulator.joint(points)
    drawn = emulator.draws(400, rng=rng)(points).mean(1)
    found = exact_mean(emulator, space)

    assert found["mean"].value == pytest.approx(mean.mean(), abs=0.003)
    assert found["mean_emulator_sd"] == pytest.approx(np.sqrt(covariance.mean()), rel=0.03)
    assert found["mean_emulator_sd"] == pytest.approx(drawn.std(), rel=0.3)
    assert not exact_mean(emulator, Space(space.inputs, correlation=np.eye(2) / 2 + 0.5))


def test_the_intervals_of_paired_differences_are_calibrated():
    """Each of 400 columns is an experiment, with y ~ N(1, 2) and its base N(0, 1)."""
    base, change = np.random.default_rng(0).standard_normal((2, 500, 400))

    found = paired_statistics(base + change + 1, base, [1.0])

    assert_calibrated(*found["mean"], 1)
    assert_calibrated(*found["exceedance"].at(0), 0.5 - stats.norm.sf(1))


def test_monte_carlo_intervals_cover_a_skewed_truth_and_no_other():
    """Each of 1,000 columns is an experiment, so a coverage is known to about 0.007."""
    truth = stats.gamma(4)
    y = truth.rvs((400, 1000), random_state=0)
    y[:100, ::2] = np.nan
    found = sample_statistics(y, [0.9], [7.0])
    values = {"mean": 4, "sd": 2, "quantile": truth.ppf(0.9), "exceedance": truth.sf(7)}

    for name, value in values.items():
        _, low, high = found[name]
        assert 0.92 < np.mean((low <= value) & (value <= high)) < 0.985, name
        assert np.mean((low <= 1.25 * value) & (1.25 * value <= high)) < 0.85, name


def test_linear_outputs_of_normal_inputs_match_their_closed_forms(tmp_path):
    returns = "{'y': 3 + 3 * a + 4 * b, 'z': a, 'path': [a, a + b, -b]}"
    outputs = "{y: {}, z: {}, path: {coords: {t: [0, 1, 2]}}}"
    settings = "{thresholds: {y: [8, 1000], path: 1}, quantiles: [0.9, 0.5]}"
    rest = "validation: false\nemulator: {pool: quick}\ndesign: {size: 30}"
    results = finish(tmp_path, **files(returns, settings, outputs=outputs, rest=rest))
    y, path, law = results["uncertainty/y"], results["uncertainty/path"], stats.norm(3, 5)

    assert [y["mean"], y["sd"]] == pytest.approx([3, 5], abs=0.03)
    assert y["quantile"].values == pytest.approx(law.ppf([0.5, 0.9]), abs=0.08)
    assert y["exceedance"].values == pytest.approx([law.sf(8), 0], abs=0.005)
    assert y["exceedance_high"][1] == pytest.approx(3.7 / 30, rel=0.2)  # all that 30 runs show
    assert y["density"].values == pytest.approx(law.pdf(y["density_at"]), abs=0.003)
    assert y["covariance"].values == pytest.approx([25, 3], rel=0.02)
    assert y["correlation"].sel(other_output="z") == pytest.approx(0.6, abs=0.01)
    assert path["range_high"].values == pytest.approx(1.96 * np.sqrt([1, 2, 1]), abs=0.05)
    assert y["loadings"].values @ path["loadings"].values == pytest.approx([3, 7, -4], abs=0.1)
    assert "that y exceeds 8 is 0.16" in report(results)


@pytest.mark.slow
def test_few_runs_give_a_wider_interval_and_say_why(tmp_path):
    def analysed(size):
        inputs = "{a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}"
        rest = f"design: {{size: {size}}}\nvalidation: false"
        study = files("{'y': np.sin(8 * a) + np.cos(5 * b)}", "{}", inputs, rest=rest)
        return finish(tmp_path / str(size), **study)

    poor, good = analysed(7), analysed(40)
    few, many = poor["uncertainty/y"], good["uncertainty/y"]

    assert covers(few, "mean", (1 - np.cos(8)) / 8 + np.sin(5) / 5)
    assert few["mean_high"] - few["mean_low"] > 10 * (many["mean_high"] - many["mean_low"])
    assert few["range_high"] > few["inputs_range_high"]
    assert "emulator's own uncertainty" in summary(poor, "uncertainty").warnings[0]
    assert not summary(good, "uncertainty").warnings


def test_monte_carlo_needs_no_emulator_and_a_larger_sample_keeps_its_runs(tmp_path):
    def analysed(samples):
        settings = f"{{method: monte_carlo, samples: {samples}, thresholds: {{y: 0}}}}"
        returns = "{'y': np.nan if b > 1.5 else a, 'path': [a, 2 * a]}"
        outputs = "{y: {}, path: {coords: {t: [0, 1]}}}"
        return finish(tmp_path, **files(returns, settings, outputs=outputs, rest=NO_EMULATOR))

    before = analysed(40)["runs"]["a"].values
    results = analysed(100)
    runs, y = results["runs"], results["uncertainty/y"]

    assert runs.sizes["run"] == 100 and (runs["a"].values[:40] == before).all()
    assert y["mean"] == pytest.approx(np.nanmean(runs["y"]))
    assert covers(y, "mean", 0) and covers(y, "exceedance", 0.5)
    assert covers(results["uncertainty/path"], "sd", [1, 2])
    assert "of 100 Monte Carlo runs failed" in summary(results, "uncertainty").warnings[0]


def test_the_ends_of_a_sample_leave_room_for_its_true_tail():
    """Of 300 records of 20 Gumbel years, 97.5% should bound the true 99% quantile from above."""
    rng, true, bounded = np.random.default_rng(0), stats.gumbel_r(10).ppf(0.99), []
    for record in stats.gumbel_r(10).rvs((300, 20), random_state=rng):
        space = Space((Input("peak", Tabulated.of_sample(record)),))
        x = space.quantiles(np.arange(0.5, 2000)[:, None] / 2000)
        bounded.append([np.quantile(each, 0.99) > true for each in (x, other_ends(space, x)[0])])

    as_given, drawn_out = np.sum(bounded, axis=0)

    assert as_given < stats.binom.ppf(1e-3, 300, 0.975) <= drawn_out


@pytest.mark.slow
@pytest.mark.parametrize("method", ["emulator", "monte_carlo"])
def test_only_what_rests_on_the_end_of_a_sample_is_widened(tmp_path, method):
    record = stats.norm.ppf(np.arange(0.5, 20) / 20).round(3).tolist()
    text = f"""
        inputs: {{a: {{empirical: {record}}}, b: {{normal: {{mean: 0, sd: 1}}}}}}
        simulator: {{python: model.py:f}}
        outputs: {{y: {{}}, other: {{}}}}
        uncertainty: {{method: {method}, quantiles: [0.5, 0.99], thresholds: {{y: 2}}}}
        emulator: {{pool: quick}}
        only: [uncertainty]
    """

    results = finish(tmp_path, text, model_py="def f(a, b): return {'y': a + b / 20, 'other': b}")

    y, other = results["uncertainty/y"], results["uncertainty/other"]
    assert y["quantile"][1] < 2.1 and y["quantile_high"][1] > stats.norm.ppf(0.99)
    assert y["exceedance_high"].item() > 0.1
    assert y["quantile_high"][0] - y["quantile_low"][0] < 0.25
    assert other["quantile_high"][1] - other["quantile_low"][1] < 0.8


def test_monte_carlo_counts_a_repeated_point_as_often_as_it_was_drawn(tmp_path):
    inputs = "{a: {categorical: {rare: 1, usual: 9}}, b: {integer: [0, 1]}}"
    study = files("{'y': a == 'rare'}", "{method: monte_carlo}", inputs, rest=NO_EMULATOR)
    results = finish(tmp_path, **study)

    assert results["runs"].sizes["run"] == 4
    assert results["uncertainty/y"]["mean"] == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{thresholds: {yy: 1}}", "thresholds: .*Did you mean 'y'"),
        ("{inputs: posterior}", "needs `calibration` or `abc`"),
        ("{method: monte_carlo, samples: 500000}", "at most 100,000 runs"),
        ("{quantiles: [95]}", "quantiles"),
    ],
)
def test_mistakes_are_refused_before_any_run(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(tmp_path, **files("{}", settings)))


@pytest.mark.slow
def test_the_calibrated_posterior_can_be_the_inputs_distribution(tmp_path):
    """Only a + b is observed, so the posterior is correlated: a + b narrows and a - b does not."""
    rest = "observations: {file: seen.csv, sd: {y: 0.5}}\ncalibration: {discrepancy: none}\n"
    settings, outputs = "{samples: 8192}", "{y: {}, gap: {}}"
    study = files(
        "{'y': a + b, 'gap': a - b}", settings, NORMALS, outputs, rest + "validation: false"
    )
    results = finish(tmp_path, **study, seen_csv="y\n1.8\n")
    y, gap = results["uncertainty/y"], results["uncertainty/gap"]

    assert [y["mean"], y["sd"]] == pytest.approx([1.6, np.sqrt(2 / 9)], abs=0.04)
    assert gap["sd"] == pytest.approx(np.sqrt(2), abs=0.1)
    said = summary(results, "uncertainty").findings[0]
    assert said.startswith("After calibration, y has a mean of 1.")


@pytest.mark.parametrize("bias", [0.0, 0.5])
def test_runs_about_a_quantile_widen_it_for_the_error_that_they_share(bias):
    """The emulator is too high by `bias` above 1, and its own intervals do not know that."""
    y = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    wobble = 0.001 * (-1) ** np.arange(200)
    runs, truth = LeftOutRuns(y, y + bias * (y > 1) + wobble), np.array([[-1.96], [1.96]])
    value, sample = truth + bias * (truth > 1), runs.predicted
    stated = Estimate(value, value - 0.01, value + 0.01)
    share = np.array([[np.mean(sample > 1.96)]])

    quantile = runs.quantiles(stated)
    chance = runs.exceedances(Estimate(share, share - 0.002, share + 0.002), [1.96], sample)

    assert (quantile.low <= truth).all() and chance.low <= 0.025 <= chance.high
    np.testing.assert_array_equal(quantile.low[0], stated.low[0])
    assert (stated.low[1] > truth[1]) == bool(bias)
