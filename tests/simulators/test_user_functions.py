import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError
from studies import write_study

from uqcore.errors import InputError
from uqcore.simulators.base import Interrupted, Run
from uqcore.simulators.outputs import Output, judge
from uqcore.simulators.python.functions import UserFunction
from uqcore.simulators.python.simulator import PythonSimulator

MODEL = '''"""A model."""
import math
from helper import scale

POWER = 2
SETTINGS = {}
SETTINGS["offset"] = 1

def shape(x):
    return x**POWER

def simulate(x):
    from lazy.part import extra
    label = f"{x:{POWER}.3f}!"
    return {"y": scale(shape(x)) + SETTINGS["offset"] + extra() + math.floor(len(label) / 99)}

def summaries(y):
    return y.mean()

if __name__ == "__main__":
    print(simulate(1))
'''
FILES = {
    "model.py": MODEL,
    "helper.py": "def scale(v):\n    return 3 * v\n\ndef unused():\n    return 7\n",
    "lazy/__init__.py": "",
    "lazy/part.py": "from .deep import K\n\ndef extra():\n    return K\n",
    "lazy/deep.py": "K = 100\n",
}


def load(folder, text="model.py:simulate", files=FILES):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return TypeAdapter(UserFunction).validate_python(text, context={"folder": folder})


def edited(name, old, new):
    assert old in FILES[name]
    return FILES | {name: FILES[name].replace(old, new)}


@pytest.mark.parametrize(
    ("name", "old", "new", "matters"),
    [
        ("model.py", "x**POWER", "x**POWER + 1", True),
        ("model.py", "POWER = 2", "POWER = 2.0", True),
        ("model.py", '"offset"] = 1', '"offset"] = 2', True),
        ("model.py", "import math", "import numpy as math", True),
        ("helper.py", "3 * v", "4 * v", True),
        ("lazy/deep.py", "100", "101", True),
        ("lazy/__init__.py", "", "import random; random.seed(1)", True),
        ("model.py", "def shape(x):", 'def shape(x):  # squares\n\n    """Square."""', False),
        ("model.py", "x**POWER", "(\n        x ** POWER\n    )", False),
        ("model.py", "y.mean()", "y.std()", False),
        ("model.py", "import math", "import math, json\nBINS = [1, 2]", False),
        ("model.py", "simulate(1)", "simulate(2)", False),
        ("helper.py", "return 7", "return 8", False),
    ],
)
def test_the_digest_follows_only_edits_that_can_matter(tmp_path, name, old, new, matters):
    before = load(tmp_path / "a")
    after = load(tmp_path / "elsewhere" / "b", files=edited(name, old, new))

    assert (before.digest != after.digest) == matters


@pytest.mark.parametrize(
    ("model", "other"),
    [
        ("def simulate(x): return globals()['f' + 'ar']()\ndef far(): return 1", "model.py"),
        ("T = []\n@T.append\ndef far(): return 1\ndef simulate(x): return T[0]()", "model.py"),
        ("import importlib\ndef simulate(x): return importlib.import_module('b').far()", "b.py"),
        ("from b import *\ndef simulate(x): return far()", "b.py"),
        ("import wave\ndef simulate(x): return wave.far()", "wave.py"),
        (
            "import sys, pathlib\nsys.path.append(str(pathlib.Path(__file__).parent / 'lib'))\n"
            "import b\ndef simulate(x): return b.far()",
            "lib/b.py",
        ),
    ],
)
def test_code_that_is_reached_indirectly_counts(tmp_path, model, other):
    files = {other: "def far(): return 1"} | {"model.py": model}
    before = load(tmp_path, files=files)
    assert before(0) == 1

    after = load(tmp_path, files=files | {other: files[other].replace("return 1", "return 2")})

    assert (after(0), after.digest == before.digest) == (2, False)


def test_a_package_on_the_python_path_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    files = {"lab_tools/__init__.py": "from .core import f", "lab_tools/core.py": "def f(x): ..."}
    files["study/model.py"] = "import lab_tools\ndef simulate(x): return lab_tools.f(x)"
    load(tmp_path, "study/model.py:simulate", files)

    def digests():
        return {
            load(tmp_path / "study", t, {}).digest for t in ("model.py:simulate", "lab_tools:f")
        }

    before = digests()
    (tmp_path / "lab_tools/core.py").write_text("def f(x): return 2")

    assert before.isdisjoint(digests())


def test_the_digest_is_the_same_on_every_version_of_python(tmp_path):
    assert load(tmp_path).digest == "a7ab27013c92585a7f17"


def test_studies_with_the_same_file_names_stay_apart(tmp_path):
    first = load(tmp_path / "a")
    second = load(tmp_path / "b", files=edited("lazy/deep.py", "100", "200"))
    third = load(tmp_path / "a", files=edited("helper.py", "3 * v", "4 * v"))

    assert [f(2)["y"] for f in (first, second, third) * 2] == [113, 213, 117] * 2


def test_a_pickled_function_keeps_the_code_that_its_digest_describes(tmp_path):
    function = load(tmp_path / "a")
    function(2)
    sent = pickle.dumps(function)
    shutil.rmtree(tmp_path / "a")

    assert pickle.loads(sent)(2) == {"y": 113}


def test_a_file_named_like_a_library_does_not_hide_it(tmp_path):
    source = "import signal\ndef f(): return signal.SIGINT"

    assert load(tmp_path, "signal.py:f", {"signal.py": source})() == sys.modules["signal"].SIGINT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle.py:simulate", "Did you mean 'model.py'"),
        ("model.py:simulat", "Did you mean 'simulate'"),
        ("modle:simulate", "no module 'modle'"),
        ("model.py", "such as model.py:simulate"),
        ("broken.py:simulate", "broken.py, line 2"),
    ],
)
def test_a_wrong_name_is_found_without_running_anything(tmp_path, text, message):
    files = {"model.py": "raise SystemExit\ndef simulate(): ...", "broken.py": "\ndef (:"}

    with pytest.raises(ValidationError, match=message):
        load(tmp_path, text, files)


def simulator(folder, source, **settings):
    write_study(folder, "", model_py=source)
    settings["python"] = "model.py:simulate"
    return PythonSimulator.model_validate(settings, context={"folder": folder})


def call(folder, body, outputs=None):
    outputs = outputs or {"y": Output()}
    source = f"import numpy as np\ndef simulate(x):\n    {body}"
    return simulator(folder, source).execute(Run({"x": 2.0}, 0, 1, Path()), outputs)


@pytest.mark.parametrize(
    "body",
    [
        "return {'y': x + 1, 'note': 'text'}",
        "return x + 1",
        "return np.array([3], np.float32)",
        "import collections; return collections.namedtuple('R', 'y')(3)",
        "import pandas; return pandas.Series({'y': 3, 'z': 4})",
    ],
)
def test_results_are_taken_in_the_forms_that_people_return(tmp_path, body):
    assert judge(call(tmp_path, body), {"y": Output()}).values == {"y": 3}


def test_undeclared_numbers_are_kept(tmp_path):
    outcome = call(tmp_path, "return {'y': 1, 'z': [1, 2], 'note': 'text'}")

    assert {k: v.tolist() for k, v in outcome.values.items()} == {"y": 1, "z": [1, 2]}


def test_a_labelled_array_is_matched_by_its_coordinates(tmp_path):
    outputs = {"y": Output(coords={"a": [0, 1], "b": [5, 10]})}
    body = (
        "import xarray; return {'y': xarray.DataArray([[0, 1], [10, 11]], "
        "coords={'b': [0, 10], 'a': [0, 1]})}"
    )

    assert judge(call(tmp_path, body, outputs), outputs).values["y"].tolist() == [[5, 10], [6, 11]]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return 1 / 0", "ZeroDivisionError: division by zero"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("pass", "the function returned nothing"),
        ("return {'y': (-x) ** 0.5}", "'y' is not a real number"),
        ("return {'y': np.ma.masked}", "'y' is NaN"),
    ],
)
def test_the_first_line_of_a_failure_is_its_reason(tmp_path, body, reason):
    outcome = judge(call(tmp_path, body), {"y": Output()})

    assert outcome.status == "failed"
    assert outcome.message.startswith(reason)


def test_a_traceback_starts_in_the_users_file(tmp_path):
    lines = call(tmp_path, "return 1 / 0").message.splitlines()

    assert 'model.py", line 3, in simulate' in lines[2]


def test_a_full_disk_is_not_the_functions_failure(tmp_path):
    with pytest.raises(Interrupted):
        call(tmp_path, "import errno; raise OSError(errno.ENOSPC, 'No space left on device')")


@pytest.mark.parametrize(
    ("parameters", "stochastic", "message"),
    [
        ("lenght", False, "no parameter 'length'. Did you mean 'lenght'"),
        ("length, seed", False, "stochastic: true"),
        ("length", True, "no parameter 'seed'"),
        ("length, *, mass, **more", False, "needs 'mass'"),
    ],
)
def test_a_signature_that_cannot_work_is_refused(tmp_path, parameters, stochastic, message):
    model = simulator(tmp_path, f"def simulate({parameters}): ...", stochastic=stochastic)

    with pytest.raises(InputError, match=message):
        model.check(["length"], {"y": Output()})


def test_a_data_file_is_part_of_the_definition(tmp_path):
    np.savetxt(tmp_path / "data.txt", [1])
    model = simulator(tmp_path, "def simulate(): ...", files=["data.txt"])
    before = model.definition()

    np.savetxt(tmp_path / "data.txt", [1, 2])

    assert [key for key, part in model.definition().items() if part != before[key]] == [
        "file data.txt"
    ]
