"""A mistake in the study file gets one message that names it."""

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from studies import write_study

from uqcore import load_study
from uqcore.errors import InputError
from uqcore.spec.schema import stage_kinds, study_model

MODEL = "def f(**inputs):\n    return {'y': 1}\n"
SECTIONS = {
    "inputs": "{x: {uniform: [0, 1]}}",
    "simulator": "{python: 'model.py:f'}",
    "outputs": "{y: {}}",
}
FILES = {"model_py": MODEL, "seen_csv": "yy\n1\n"}


def load(folder, **sections):
    text = "".join(f"{key}: {value}\n" for key, value in (SECTIONS | sections).items() if value)
    return load_study(write_study(folder, text, **FILES))


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"desing": "{size: 5}"}, "line 4: desing: unknown key. Did you mean 'design'?"),
        ({"design": "{sise: 5}"}, "design.sise: unknown key. Did you mean 'size'?"),
        ({"design": "{size: many}"}, "design.size: expected a whole number, not 'many'"),
        ({"design": "{size: 1e12}"}, "design.size: expected"),
        ({"design": "{size: 5, size: 6}"}, "line 4: the key 'size' is repeated"),
        ({"design": "{method: sobel}"}, "Did you mean 'sobol'?"),
        ({"design": "40"}, "not 40. Its keys are: size, method, replicates, points."),
        ({"design": "{runs: 40}"}, "design.runs: unknown key. Did you mean 'size'?"),
        ({"design": "{size:40}"}, "Put a space after the colon."),
        ({"design": "\n\tsize: 40"}, "Indent with spaces"),
        ({"inputs": "{x: [0, 1]}"}, "not [0, 1]. Its keys are: uniform, loguniform"),
        ({"inputs": "{x: {uniform: (0, 1)}}"}, "square brackets"),
        ({"inputs": "{x: {weibull: [1, 2]}}"}, "`scipy: {weibull_min: {...}}`"),
        ({"inputs": "{x: {normal: {mean: 0,5, sd: 1}}}"}, "x.normal: 5 is not a key. Write dec"),
        ({"outputs": '{y: {pattern: "y=(\\S+)"}}'}, "'single quotes'"),
        ({"outputs": "{y: {coords: {t: {start: 0, stop: 0.1}}}}"}, "Give a smaller `step`"),
        ({"design": "{size: 5"}, "not valid YAML"),
        (
            {"inputs": "{x: {unifrom: [0, 1]}}"},
            "inputs.x.unifrom: unknown key. Did you mean 'uniform'",
        ),
        (
            {"inputs": "{x: {uniform: [2, 1]}}"},
            "inputs.x.uniform: expected [low, high] with low below",
        ),
        ({"inputs": "{x: {uniform: [2]}}"}, "inputs.x.uniform: too few values"),
        ({"inputs": "{x: {uniform: [0, .inf]}}"}, "inputs.x.uniform.1: expected a finite number"),
        ({"inputs": "{x: {loguniform: [-1, 1]}}"}, "inputs.x: a loguniform range must be above 0"),
        ({"inputs": "{x: {normal: {mean: 1}}}"}, "inputs.x.normal.sd: this key is required"),
        ({"inputs": "{x: {normal: {mean: 1, sd: 0}}}"}, "inputs.x.normal.sd: expected"),
        (
            {"inputs": "{x: {lognormal: {mean: 1, sigma: 1}}}"},
            "either mean and sd, or mu and sigma",
        ),
        ({"inputs": "{x: {uniform: [0, 1], integer: [1, 3]}}"}, "inputs.x: expected exactly one"),
        ({"inputs": "{x: {fixed: 1}}"}, "at least one input must vary"),
        ({"inputs": "{run_id: {uniform: [0, 1]}}"}, "inputs.run_id: this name is reserved"),
        ({"inputs": "{a/b: {uniform: [0, 1]}}"}, "no slash"),
        ({"outputs": "{x: {}}"}, "outputs.x: this name is already used, by inputs.x"),
        ({"outputs": "{y: {coords: {draw: [1, 2]}}}"}, "coords.draw: this name is reserved"),
        ({"outputs": "{y: {coords: {t: [1, 2]}}, z: {coords: {t: [1, 3]}}}"}, "share its values"),
        (
            {"outputs": "{y: {coords: {t: {start: 0, stop: 1e12}}}}"},
            "outputs.y.coords.t: more than",
        ),
        ({"outputs": ""}, "outputs: this key is required"),
        ({"simulator": "{pyhton: 'model.py:f'}"}, "Did you mean 'python'?"),
        ({"observations": "{file: '~$seen.csv'}"}, "there is no file '~$seen.csv'"),
        ({"observations": f"{{file: {'a' * 300}}}"}, "observations.file: there is no file"),
        (
            {
                "observations": "{file: seen.csv, columns: {y: yy}}",
                "abc": "{budget: 100, rivals: [study.yaml]}",
            },
            "have one folder",
        ),
        ({"simulator": "{python: 'modle.py:f'}"}, "Did you mean 'model.py'?"),
        (
            {"simulator": "{python: 'model.py:f', timeout: soon}"},
            "simulator.timeout: expected a duration",
        ),
        ({"simulator": "{python: 'model.py:f', timout: 1h}"}, "Did you mean 'timeout'?"),
        ({"simulator": "{python: 'model.py:f', stochastic: true}"}, "nothing to do"),
        ({"observations": "{file: lost.csv}"}, "observations.file: there is no file 'lost.csv'"),
        ({"observations": "{file: seen.csv}"}, "'yy'"),
        ({"observations": "{file: seen.csv, std: {y: 1}}"}, "std: unknown key. Did you mean 'sd'?"),
        ({"observations": "[{file: seen.csv, std: {y: 1}}]"}, "Did you mean 'sd'?"),
        ({"observations": "seen.csv"}, "Its keys are: file, sheet"),
        ({"emulator": "false", "sensitivity": "{}"}, "needs `emulator`, which is switched off"),
        ({"seed": "&a [*a]"}, "too deeply nested"),
    ],
)
def test_a_mistake_is_named(tmp_path, sections, words):
    with pytest.raises(InputError) as caught:
        load(tmp_path, **sections)

    assert words in str(caught.value)
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "study.uq").exists()


def test_aliases_cannot_expand_without_bound(tmp_path):
    levels = {f"k{i}": f"&k{i} [{', '.join([f'*k{i - 1}'] * 9)}]" for i in range(1, 12)}

    with pytest.raises(InputError, match="too many values"):
        load(tmp_path, k0="&k0 1", **levels)


def test_numbers_and_names_are_read_as_people_mean_them(tmp_path):
    inputs = "{no: {loguniform: [1e-5, 1E-3]}, m: {lognormal: {mean: 5, sd: 0.4}}, g: {fixed: 1e5}}"

    study = load(tmp_path, inputs=inputs, simulator="{python: 'model.py:f', timeout: 1h 30m}")

    no, mass = study.problem.space.inputs
    assert (no.name, *no.distribution.support()) == ("no", 1e-5, 1e-3)
    assert (mass.distribution.mean(), mass.distribution.std()) == pytest.approx((5, 0.4))
    assert study.problem.space.fixed == {"g": 100_000}
    assert study.simulator.timeout == 5400


def test_a_duration_may_be_written_as_for_slurm(tmp_path):
    study = load(tmp_path, cluster="{kind: slurm, walltime: '1-02:00:30'}")

    assert study.settings.cluster.walltime == 26 * 3600 + 30


def test_one_functional_needs_no_list(tmp_path):
    simulator = "{python: 'model.py:f', stochastic: true}"
    one, listed = (
        load(tmp_path, simulator=simulator, density=f"{{functionals: {{y: {given}}}}}")
        for given in ("{above: 1}", "[{above: 1}]")
    )

    assert one.problem.stages["density"] == listed.problem.stages["density"]


def test_a_folder_stands_for_its_study_file(tmp_path):
    assert load(tmp_path).path == load_study(tmp_path).path


def test_stages_follow_what_they_need(tmp_path):
    default = ["design", "validation", "emulator", "tails", "uncertainty", "sensitivity"]

    assert list(load(tmp_path).problem.stages) == default
    assert "sensitivity" not in load(tmp_path, emulator="false").problem.stages
    assert "refine" in load(tmp_path, refine=" ").problem.stages


def test_the_json_schema_accepts_a_study_and_rejects_a_misspelling(tmp_path):
    written = load(tmp_path, validation="false", design="{size: 5}").source.data
    schema = study_model().model_json_schema()

    jsonschema.validate(written, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written | {"design": {"sise": 5}}, schema)


def _keys():
    models = study_model().model_json_schema()["$defs"].values()
    return sorted({"x", "y", *(key for model in models for key in model.get("properties", ()))})


_leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**30), 10**30),
    st.integers(0, 5),
    st.floats(),
    st.text(max_size=6),
    st.sampled_from(["x", "y", "model.py:f", "seen.csv", ".", "gp", "1h"]),
)
_values = st.recursive(
    _leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.deferred(lambda: st.sampled_from(_keys())), inner, max_size=2)
    ),
    max_leaves=6,
)
_fuzzing = settings(max_examples=300, suppress_health_check=list(HealthCheck))


def loads_or_is_refused(path):
    try:
        return bool(load_study(path).problem.stages)
    except InputError as error:
        return bool(str(error))


@pytest.mark.slow
@_fuzzing
@given(data=st.data())
def test_any_value_in_any_place_loads_or_is_refused(tmp_path, memory_cap, data):
    yaml = YAML(typ="safe", pure=True)
    written = {key: yaml.load(text) for key, text in SECTIONS.items()}
    section = data.draw(st.sampled_from(list(study_model().model_fields)))
    place = {"inputs": "x", "outputs": "y"}.get(section)
    if kind := stage_kinds().get(section):
        place = data.draw(st.sampled_from([None, *kind.model_fields]))
    value = data.draw(_values)
    written[section] = {place: value} if place else value
    path = write_study(tmp_path, "", **FILES)
    yaml.dump(written, path)

    assert loads_or_is_refused(path)


@_fuzzing
@given(
    at=st.integers(0, 90), junk=st.binary(max_size=4) | st.text("[]{}:&*!%?|<-\n ").map(str.encode)
)
def test_damaged_text_loads_or_is_refused(tmp_path, memory_cap, at, junk):
    text = "".join(f"{key}: {value}\n" for key, value in SECTIONS.items()).encode()
    path = write_study(tmp_path, "", **FILES)
    path.write_bytes(text[:at] + junk + text[at:])

    assert loads_or_is_refused(path)
