"""Functional Mock-up Units of FMI 2 and 3, against the exact solutions of `data/decay.c`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pytest
from mock_ups import compiled, write_fmu
from studies import finish, update, write_study

import uqcore
from uqcore.errors import InputError
from uqcore.simulators.base import Outcome, Run
from uqcore.simulators.outputs import judge

KINDS = list(product([2, 3], ["CoSimulation", "ModelExchange"]))
every_kind = pytest.mark.parametrize(("version", "interface"), KINDS)
both_versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("library"))


def text(outputs="x: {}", inputs="", settings=""):
    return f"""
        inputs: {{k: {{uniform: [1, 3]}}, {inputs}}}
        simulator: {{fmu: decay.fmu, {settings}}}
        outputs: {{{outputs}}}
        design: {{size: 4}}
        only: [design]
    """


def load(folder, *parts, **named):
    return uqcore.load_study(write_study(folder, text(*parts, **named)))


def one_run(study, k=2.0):
    """Return the outcome at one value of `k`, from a process of its own."""
    inputs = {name: value for name, [value] in study.problem.space.columns(np.array([[k]])).items()}
    run, outputs = Run(inputs, 1, 1, study.directory / "run"), study.problem.simulated
    study.simulator.warm_up()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return judge(pool.submit(study.simulator.execute, run, outputs).result(), outputs)


@every_kind
def test_start_values_inputs_aliases_and_formulas_reach_the_model(
    tmp_path, library, version, interface
):
    write_fmu(tmp_path, library, version, interface)
    inputs = """amount: {fixed: 3, unit: m}, half: {fixed: 0.5}, u: {formula: half * k, unit: m/s},
        rise: {fixed: 5, unit: degC}"""
    outputs = """x: {coords: {t: [0.2, 0.7, 1]}, unit: cm}, end: {key: amount, unit: span_of_mine},
        warming: {key: rise, unit: degF}"""
    values = one_run(load(tmp_path, outputs, inputs, "tolerance: 1e-10")).values
    exact = 0.5 + 2.5 * np.exp(-2 * np.array([0.2, 0.7, 1]))
    assert values["x"] == pytest.approx(100 * exact)
    assert values["end"] == pytest.approx(4 * exact[-1])
    assert values["warming"] == pytest.approx(9)


@both_versions
def test_events_neither_bias_a_mean_nor_blur_a_jump(tmp_path, library, version):
    write_fmu(tmp_path, library, version, "ModelExchange")
    outputs = """mean: {key: saw, reduce: mean}, top: {key: saw, reduce: max},
        total: {key: saw, reduce: sum}, usual: {key: teeth, reduce: mean},
        saw: {coords: {t: [0.3699, 0.3701, 1]}}, teeth: {coords: {t: [0.3699, 0.3701, 1]}}"""
    values = one_run(load(tmp_path, outputs)).values
    assert values["mean"] == pytest.approx(0.37**2 + 0.26**2 / 2)
    assert values["top"] == pytest.approx(0.37)
    assert values["total"] == pytest.approx((np.arange(11) / 10 % 0.37).sum())
    assert values["usual"] == pytest.approx(0.37 + 2 * 0.26)
    assert values["saw"] == pytest.approx([0.3699, 0.0001, 0.26], abs=1e-6)
    assert values["teeth"].tolist() == [0, 1, 2]


def test_a_mean_weighs_a_short_last_step_less_and_a_count_stays_whole(tmp_path, library):
    write_fmu(tmp_path, library)
    outputs = "mean: {key: time, reduce: mean}, teeth: {coords: {t: [0.35, 0.4]}}"
    study = load(tmp_path, outputs, settings="stop: 0.41")
    values = one_run(study).values
    assert values["mean"] == pytest.approx(0.205)
    assert values["teeth"].tolist() == [0, 1]
    assert "'teeth' is interpolated at time 0.35" in study.cautions[0]


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        ({"solver": 0.1}, np.exp(-1.2)),
        ({"solver": 0.1, "experiment": 'stopTime="1" stepSize="0.03"'}, np.exp(-1.2)),
        ({"solver": -1, "version": 2}, 0.8**6),
        ({"solver": -1, "experiment": 'stopTime="1"'}, 0.996**300),
    ],
)
def test_another_output_moves_no_result(tmp_path, library, model, exact):
    write_fmu(tmp_path, library, **model)
    for other in ("", "saw: {coords: {s: [0.07, 0.14, 1.4]}}"):
        values = one_run(load(tmp_path, "x: {coords: {t: [0.6]}}, " + other)).values
        assert values["x"] == pytest.approx([exact], rel=1e-12)


@pytest.mark.parametrize("interface", ["CoSimulation", "ModelExchange"])
@pytest.mark.parametrize("end", [1e-6, 1e6])
def test_a_run_far_from_the_models_own_length_is_sampled_well(tmp_path, library, interface, end):
    write_fmu(tmp_path, library, 3, interface, experiment=f'stopTime="{end}"')
    study = load(tmp_path, "x: {coords: {t: [0.25, 1]}}", settings="tolerance: 1e-10")
    assert one_run(study).values["x"] == pytest.approx(np.exp([-0.5, -2]))


@pytest.mark.parametrize("model", [{"variable_step": False, "version": 2}, {"solver": 0.1}])
def test_a_model_with_a_fixed_step_can_stop_between_two(tmp_path, library, model):
    write_fmu(tmp_path, library, **model)
    values = one_run(load(tmp_path, settings="stop: 0.95")).values
    assert values["x"] == pytest.approx((np.exp(-1.8) + np.exp(-2)) / 2)


@every_kind
@pytest.mark.parametrize("fault", ["error", "discard"])
def test_a_failure_is_told_in_the_models_words(tmp_path, library, version, interface, fault):
    write_fmu(tmp_path, library, version, interface)
    outcome = one_run(load(tmp_path, inputs=f"fault: {{fixed: {fault}}}"))
    assert (outcome.status, outcome.message.splitlines()[0]) == ("failed", "the valve is stuck")


def test_a_rare_value_beyond_the_limits_fails_its_run(tmp_path, library):
    write_fmu(tmp_path, library)
    outcome = one_run(load(tmp_path), k=21.0)
    assert (outcome.status, outcome.message) == ("failed", "'k': 21 is above the FMU's `max`, 20")


@both_versions
@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"inputs": "u: {fixed: 3, unit: ft/s}"}, "u.unit: the FMU takes it in m/s"),
        ({"inputs": "u: {formula: 2 * k, unit: ft/s}"}, "u.unit: the FMU takes it in m/s"),
        ({"inputs": "u: {fidelity: [1, 2], unit: ft/s}"}, "u.unit: the FMU takes it in m/s"),
        ({"inputs": "fault: {fixed: 1.5}"}, "1.5 is none of the FMU's none, error"),
        ({"inputs": "u: {categorical: [slow, fast]}"}, "is of type (Real|Float64)"),
        ({"inputs": "u: {uniform: [0, 1], size: 2}"}, "takes 1 values for it, not 2"),
        ({"inputs": "teeth: {fixed: 1}"}, "'teeth' is not a settable"),
        ({"inputs": "perod: {fixed: 1}"}, "is no variable of the FMU. Did you mean 'period'"),
        ({"inputs": "x: {fixed: 1}, amount: {fixed: 2}", "outputs": "saw: {}"}, "same variable"),
        ({"outputs": "height: {}"}, "the FMU has no 'height'"),
        ({"outputs": "x: {unit: kg}"}, "x.unit: the FMU's 'x' is in m"),
        ({"outputs": "x: {coords: {t: [1, 2]}}", "settings": "stop: 1"}, "lasts only from"),
    ],
)
def test_a_study_that_does_not_fit_its_fmu_is_refused(tmp_path, version, given, said):
    write_fmu(tmp_path, version=version)
    with pytest.raises(InputError, match=said):
        load(tmp_path, **given)


@both_versions
def test_inputs_that_often_pass_a_limit_are_refused(tmp_path, version):
    write_fmu(tmp_path, version=version)
    with pytest.raises(InputError, match="is below the FMU's `min`, 0"):
        uqcore.load_study(write_study(tmp_path, text().replace("[1, 3]", "[-1, 3]")))


def test_an_input_may_feed_only_an_outputs_formula(tmp_path, library):
    write_fmu(tmp_path, library)
    study = load(tmp_path, "x: {}, cost: {formula: price * x}", "price: {fixed: 3}")
    assert one_run(study).values["x"] == pytest.approx(np.exp(-2))


def test_a_step_must_suit_the_models_own(tmp_path):
    write_fmu(tmp_path, solver=0.1)
    with pytest.raises(InputError, match=r"whole multiple of the FMU's fixed internal step, 0\.1"):
        load(tmp_path, settings="step: 0.25")


def test_an_input_that_may_not_do_what_it_seems_to_gets_a_caution(tmp_path):
    write_fmu(tmp_path)
    said = load(tmp_path, inputs="saw: {fixed: 0}, perod: {fixed: 1}, u: {formula: perod}").cautions
    assert "'saw' only as a first guess" in said[0]
    assert "does not set the FMU's 'period'" in said[1]


def test_a_number_whose_time_another_output_sets_gets_a_caution(tmp_path):
    write_fmu(tmp_path)
    outputs = "x: {}, saw: {coords: {t: [0.5]}}"
    assert "'x' is of a run to time 0.5" in load(tmp_path, outputs).cautions[0]
    assert not load(tmp_path, outputs, settings="stop: 0.5").cautions


@pytest.mark.parametrize(
    ("interface", "outputs", "step", "counts"),
    [
        ("CoSimulation", "x: {}", 0.1, True),
        ("CoSimulation", "x: {}", 0.05, False),
        ("CoSimulation", "x: {}", 0.25 / 3, False),
        ("ModelExchange", "x: {}", 0.25 / 3, True),
        ("ModelExchange", "x: {reduce: min}", 0.1, True),
        ("ModelExchange", "x: {reduce: min}", 0.25 / 3, False),
    ],
)
def test_a_run_with_a_shortened_step_counts_only_if_that_is_harmless(
    tmp_path, interface, outputs, step, counts
):
    write_fmu(tmp_path, interface=interface)
    time = np.linspace(0, 1, round(1 / step) + 1)
    before = Outcome("ok", values={"fmu/time": time, "fmu/x": np.exp(-time)})
    run = Run({"k": 1.0}, 1, 1, tmp_path)

    study = load(tmp_path, outputs)
    outcome = study.simulator.reread(run, study.problem.simulated, before)

    assert (outcome.status == "ok") == counts
    if not counts:
        setting = outcome.message.partition("`simulator.")[2].partition("`")[0]
        study = load(tmp_path, outputs, settings=setting)
        outcome = study.simulator.reread(run, study.problem.simulated, outcome)
    assert outcome.values["x"] == pytest.approx(np.exp(-1))


@pytest.mark.slow
def test_runs_are_isolated_and_timed_and_a_new_output_costs_none(tmp_path, library):
    write_fmu(tmp_path, library, 2, solver=0.1)
    faults = "fault: {categorical: [none, crash, hang]}"
    study = text("x: {coords: {t: [0.5, 1]}}", faults, "timeout: 3s")
    study = study.replace("size: 4", "points: points.csv")
    runs = finish(tmp_path, study, points_csv="k,fault\n1,none\n1,crash\n1,hang\n2,none\n")["runs"]
    runs.load()
    assert runs["run_status"].values.tolist() == ["ok", "failed", "timeout", "ok"]
    assert runs["x"].values[[0, 3]] == pytest.approx(np.exp(-np.outer([1, 2], [0.5, 1])))

    wider = study.replace("outputs: {", "outputs: {teeth: {coords: {s: [0.33, 0.66]}}, ")
    again = update(write_study(tmp_path, wider))["runs"]
    assert again["run_seconds"].equals(runs["run_seconds"])
    assert again["teeth"].values[0].tolist() == [0, 1]
