import numpy as np
import pytest
from scipy import stats
from studies import write_study

from uqcore import load_study
from uqcore.errors import InputError


def space_of(folder, inputs, rest="", **files):
    text = f"inputs: {inputs}\nsimulator: {{python: 'model.py:f'}}\noutputs: {{y: {{}}}}\n{rest}"
    path = write_study(folder, text, model_py="def f(**x): return {'y': 0}", **files)
    return load_study(path).problem.space


@pytest.mark.parametrize(
    ("spec", "truth", "wrong"),
    [
        ("{gamma: {a: 2, scale: 3}}", stats.gamma(2, scale=3), stats.gamma(2, scale=3.3)),
        ("{gumbel_r: {}}", stats.gumbel_r(), stats.gumbel_l()),
        ("{exponnorm: {K: 1.5}}", stats.exponnorm(1.5), stats.exponnorm(1.8)),
    ],
)
def test_a_scipy_input_follows_its_distribution(tmp_path, spec, truth, wrong):
    space = space_of(tmp_path, f"{{a: {{scipy: {spec}}}}}")
    x = space.sample(20_000, rng=0)

    assert stats.kstest(x[:, 0], truth.cdf).pvalue > 1e-3
    assert stats.kstest(x[:, 0], wrong.cdf).pvalue < 1e-3
    assert space.inputs[0].distribution.std() == pytest.approx(truth.std(), rel=1e-3)
    assert np.allclose(space.from_unit(space.to_unit(x)), x)


def test_a_discrete_scipy_input_reaches_the_simulator_as_an_integer(tmp_path):
    space = space_of(tmp_path, "{n: {scipy: {poisson: {mu: 4}}}}")
    values = space.columns(space.sample(5000, rng=0))["n"]

    assert {type(value) for value in values} == {int}
    assert np.mean(values) == pytest.approx(4, abs=0.1)


def test_weighted_levels_are_drawn_in_proportion(tmp_path):
    space = space_of(tmp_path, "{soil: {categorical: {sand: 3, clay: 1}}}")
    values = space.columns(space.sample(5000, rng=0))["soil"]

    assert values.count("sand") / 5000 == pytest.approx(0.75, abs=0.02)


def test_an_empirical_input_keeps_the_mean_and_range_of_its_sample(tmp_path):
    space = space_of(tmp_path, "{a: {empirical: [9, 1, 2, 2, 4]}}")
    x = space.quantiles((np.arange(10_000)[:, None] + 0.5) / 10_000)

    assert (x.min(), x.max()) == (1, 9)
    assert x.mean() == pytest.approx(3.6)
    assert space.inputs[0].distribution.var() == pytest.approx(x.var(), rel=1e-5)
    assert space.to_unit(np.array([[2.0]]))[0, 0] == pytest.approx(0.4)


@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_columns_of_one_file_keep_their_dependence_if_they_have_any(tmp_path, rho):
    z = np.random.default_rng(1).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 2000)
    table = "E;nu\n" + "\n".join(f"{np.exp(a):.5f};{b:.5f}".replace(".", ",") for a, b in z)
    inputs = ", ".join(f"{n}: {{empirical: {{file: lab.csv, column: {n}}}}}" for n in ("E", "nu"))
    space = space_of(tmp_path, f"{{{inputs}}}", lab_csv=table)
    x = space.sample(4000, rng=0)

    assert (space.correlation is None) == (rho == 0)
    assert np.corrcoef(np.log(x[:, 0]), x[:, 1])[0, 1] == pytest.approx(rho, abs=0.05)
    assert stats.ks_2samp(x[:, 0], np.exp(z[:, 0])).pvalue > 1e-3


def test_a_correlation_is_that_of_the_normal_scores(tmp_path):
    inputs = "{a: {uniform: [0, 1]}, b: {lognormal: {mu: 0, sigma: 2}}}"
    a, b = space_of(tmp_path, inputs, "correlations: [[a, b, 0.8]]").sample(20_000, rng=0).T

    assert np.corrcoef(stats.norm.ppf(a), np.log(b))[0, 1] == pytest.approx(0.8, abs=0.01)
    assert stats.spearmanr(a, b)[0] == pytest.approx(6 / np.pi * np.arcsin(0.4), abs=0.01)
    assert stats.kstest(a, "uniform").pvalue > 1e-3


def test_correlations_of_zero_leave_the_inputs_independent(tmp_path):
    inputs = "{a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}"

    assert space_of(tmp_path, inputs, "correlations: [[a, b, 0]]").correlation is None


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{scipy: {gama: {a: 2}}}", "Did you mean 'gamma'"),
        ("{scipy: {ttest_ind: {}}}", "no distribution 'ttest_ind'"),
        ("{scipy: {gamma: {}}}", "needs the parameter 'a'"),
        ("{scipy: {gamma: {a: 2, scal: 1}}}", "Did you mean 'scale'"),
        ("{scipy: {gamma: {a: -2}}}", "not defined"),
        ("{scipy: {poisson: {mu: 2, loc: 0.5}}}", "not defined"),
        ("{scipy: {zipf: {a: 1.1}}}", "too long a tail"),
        ("{empirical: [1]}", "at least 2"),
        ("{empirical: [1, 1]}", "must differ"),
        ("{empirical: {file: lab.csv, column: densty}}", "density"),
        ("{empirical: {file: lab.csv, column: note}}", "row 2"),
        ("{empirical: {file: lap.csv, column: density}}", "Did you mean 'lab.csv'"),
    ],
)
def test_a_wrong_distribution_is_refused_with_its_key(tmp_path, spec, message):
    with pytest.raises(InputError, match=rf"(?s)inputs\.a.*{message}"):
        space_of(tmp_path, f"{{a: {spec}}}", lab_csv="density,note\n1,wet\n2,dry")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("[[a, bb, 0.5]]", "Did you mean 'b'"),
        ("[[a, a, 0.5]]", "with itself"),
        ("[[a, b, 0], [b, a, 0.5]]", "given twice"),
        ("[[a, kind, 0.5]]", "categorical"),
        ("[[a, b, 0.9], [b, c, 0.9]]", "among a, b, c contradict"),
        ("[[a, b, 1.5]]", "1"),
    ],
)
def test_impossible_correlations_are_refused(tmp_path, pairs, message):
    inputs = ", ".join(f"{name}: {{uniform: [0, 1]}}" for name in "abcd")
    with pytest.raises(InputError, match=f"correlations.*{message}"):
        space_of(tmp_path, f"{{{inputs}, kind: {{categorical: [p, q]}}}}", f"correlations: {pairs}")
