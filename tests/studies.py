"""Studies for tests, brought up to date by `uqcore.run`."""

import textwrap
import warnings
from pathlib import Path

import uqcore
from uqcore.spec.source import Source
from uqcore.store.overview import result_digests
from uqcore.study import loop
from uqcore.study.changes import settle_change
from uqcore.study.running import Calls, ChangeNotice
from uqcore.study.steps.reporting import section_of, write_report


def write_study(folder, text, **files):
    """Write `study.yaml` and its files. The keyword `model_py` names the file `model.py`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"study.yaml": text, **files}.items():
        path = folder / (name if "." in name else ".".join(name.rsplit("_", 1)))
        path.write_text(textwrap.dedent(content).lstrip("\n"))
    return folder / "study.yaml"


def make_runs(study, workers=2):
    """Run every wave that the study's stages propose, and compute nothing."""
    settle_change(study)
    study.move(workers=workers)
    return loop.make_runs(study, Calls())


def update(path, workers=2):
    """Run a study file, with no report. The results also list the stages `computed`."""
    before = result_digests(Source(Path(path)).folder)
    with warnings.catch_warnings(action="ignore", category=ChangeNotice):
        results = uqcore.run(path, workers=workers, report=False)
    after = result_digests(results.folder)
    results.computed = [n for n in results.study.problem.stages if before.get(n) != after[n]]
    return results


def finish(folder, text, **files):
    """Write a study and bring it up to date. Index the results as `results["sensitivity/y"]`."""
    return update(write_study(folder, text, **files))


def summary(results, stage):
    """Return what the report says of a stage."""
    return section_of(results.study, stage).summary


def report(results):
    """Write the report, which draws every figure, and return its HTML."""
    return write_report(results.study, list(results.study.problem.stages), {}).read_text()
