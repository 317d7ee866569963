"""The manual and the examples do what they say."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from extras import ready
from ruamel.yaml import YAML
from studies import report, summary, update, write_study

from uqcore import load_study
from uqcore.spec.schema import stage_kinds, study_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/*.yaml"))
APART = ("bracket", "theophylline", "wellfield")  # these have tests of their own
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?( append)?\n(.*?)^```', re.MULTILINE | re.DOTALL)

# What a snippet of stages is added to: a study with the names that the manual uses.
HOST = """
inputs: {a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}
simulator: {python: model.py:f, stochastic: %s}
outputs: {cost: {}, co2: {coords: {year: [1, 2, 3, 4, 5, 6]}}}
"""
MODEL = """
    import numpy as np
    def f(a, b, seed=None):
        noise = 0 if seed is None else np.random.default_rng(seed).normal(size=6)
        return {"cost": (a - 0.3) ** 2 + b, "co2": 9 * a + 3 * b * np.arange(6) + noise}
"""
SEEN = "year,co2\n1,4.6\n2,5.9\n3,7.6\n4,8.8\n5,10.7\n6,12.0\n"


def label(path):
    return str(path.relative_to(ROOT))


def as_json(data):
    """An editor sees YAML's dates as text."""
    return json.loads(json.dumps(data, default=str))


def sections(page, *, titled=True):
    found = [block for block in FENCE.findall(page.read_text()) if titled or not block[1]]
    return [(text, YAML(typ="safe").load(text)) for kind, *_, text in found if kind == "yaml"]


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(study_model().model_json_schema() | {"required": []})


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_lead_somewhere_and_study_files_fit_the_schema(page, schema):
    prose = FENCE.sub("", page.read_text())
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)

    assert [link for link in links if not (page.parent / link).exists()] == []
    assert [
        e.message for _, data in sections(page) for e in schema.iter_errors(as_json(data))
    ] == []


def test_the_reference_is_what_the_code_says():
    folder = ROOT / "docs" / "reference"
    written = runpy.run_path(folder / "write.py")

    published = json.loads((folder / "study.schema.json").read_text())

    for schema in (published, study_model().model_json_schema()):
        assert written["study_file_page"](schema) == (folder / "study-file.md").read_text()
    assert written["commands_page"]() == (folder / "commands.md").read_text()


@pytest.mark.parametrize("example", EXAMPLES, ids=label)
def test_an_example_is_a_valid_study(example):
    assert load_study(example).problem.stages


@pytest.mark.slow
@pytest.mark.parametrize("example", [e for e in EXAMPLES if e.parent.name not in APART], ids=label)
def test_an_example_finishes_with_no_doubt(example, tmp_path):
    shutil.copytree(example.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.uq"))

    with ready(tmp_path / "copy"):
        results = update(tmp_path / "copy" / example.name)

    assert [doubt for name in results.computed for doubt in results[name].attrs["doubts"]] == []
    assert "<img" in report(results)
    said = " ".join(" ".join(summary(results, name).findings) for name in results.computed)
    assert not re.findall(r"\de[-+]0|\de\+|(?<![\d.])\d{5,}", said)


@pytest.mark.slow
@pytest.mark.parametrize(
    "snippet",
    [
        pytest.param(text, id=page.stem)
        for page in PAGES
        for text, data in sections(page, titled=False)  # a file is run with the rest of its page
        if data.keys() <= stage_kinds().keys()
    ],
)
def test_a_snippet_of_stages_runs(snippet, tmp_path):
    name = snippet.partition(":")[0]
    text = HOST % (name in ("abc", "density")) + snippet
    if name in (
        "history_matching",
        "calibration",
        "abc",
        "bayes_factor",
        "optimise",
        "reliability",
    ):
        text += "observations: {file: seen.csv, sd: {co2: 0.2}}\n"
    text += "".join(
        f"{other}: false\n" for other in ("uncertainty", "sensitivity") if other not in text
    )

    results = update(write_study(tmp_path, text, model_py=MODEL, seen_csv=SEEN))

    assert results[name].attrs["findings"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=label)
def test_a_page_of_code_runs(page, tmp_path, server):
    """A titled block is a file. Commands are run only on a page that writes its own files."""
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": programs, "PREFECT_API_URL": server}}
    statuses, script = [], ""
    for kind, title, append, text in FENCE.findall(page.read_text()):
        if title:
            with (tmp_path / title).open("a" if append else "w") as file:
                file.write(text)
        elif kind == "sh" and any(tmp_path.iterdir()):
            statuses.append(subprocess.run(["sh", "-ec", text], **options).returncode)
        elif kind == "python":
            script += text
    (tmp_path / "page.py").write_text(script)
    statuses.append(subprocess.run([sys.executable, "page.py"], **options).returncode)

    assert set(statuses) == {0}
