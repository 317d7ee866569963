"""Models behind UM-Bridge, on the package's own server and on stand-ins for others."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import psutil
import pytest
from extras import ready
from studies import update, write_study

import uqcore
from uqcore.errors import InputError
from uqcore.simulators.base import Run, Unavailable
from uqcore.simulators.outputs import judge

pytest.importorskip("umbridge")

STUDY = """
inputs: {pause: {uniform: [0, 0.5]}, cell: {uniform: [1, 2]}}
simulator: {umbridge: {url: 'http://127.0.0.1:4242'}, timeout: 1s}
outputs: {y: {coords: {t: [1, 2]}}}
design: {size: 12}
only: [design]
"""
SERVER = """
import sys, time, umbridge
from functools import partial
from aiohttp import web

class Model(umbridge.Model):
    get_input_sizes = get_output_sizes = lambda self, config: [2]
    supports_evaluate = lambda self: True

    def __call__(self, parameters, config):
        [(pause, cell)] = parameters
        time.sleep(pause)  # which refuses a negative one
        return [[pause, {-1: float("nan"), -2: -float("inf")}.get(cell, cell)]]

web.run_app = partial(web.run_app, host="127.0.0.1")
umbridge.serve_models([Model("forward")], int(sys.argv[1]), WORKERS)
"""


@contextmanager
def served(folder, workers=1):
    """Yield the path of a study whose server is running."""
    path = write_study(folder, STUDY, server_py=SERVER.replace("WORKERS", str(workers)))
    with ready(folder) as server:
        assert {c.laddr.ip for c in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        yield path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with served(tmp_path_factory.mktemp("served")) as path:
        yield uqcore.load_study(path)


def one_run(study, pause=0.0, cell=1.0):
    run = Run({"pause": pause, "cell": cell}, 1, 1, study.folder.runs / "run")
    return judge(study.simulator.execute(run, study.problem.simulated), study.problem.simulated)


def statuses(study, pauses, gap=0.0):
    """Make runs side by side, each starting `gap` after the one before."""
    with ThreadPoolExecutor(len(pauses)) as pool:
        futures = [time.sleep(gap) or pool.submit(one_run, study, pause) for pause in pauses]
    return [str(each.exception() or each.result().status) for each in futures]


def test_time_in_the_queue_does_not_count(study):
    assert statuses(study, [0.3] * 5) == ["ok"] * 5


@pytest.mark.slow
def test_the_runs_behind_a_slow_one_do_not_share_its_timeout(study):
    assert statuses(study, [1.8, 0, 0], gap=0.15) == ["timeout", "ok", "ok"]


def test_a_cell_that_is_no_number_is_judged_as_for_any_simulator(study):
    assert one_run(study, cell=-1).values["y"] == pytest.approx([0, np.nan], nan_ok=True)
    assert one_run(study, cell=-2).message == "'y' is infinite"


def test_an_error_in_the_model_fails_the_run(study):
    assert one_run(study, pause=-1).message.startswith("the model raised an error")


@contextmanager
def stand_in(folder, status, answer):
    """Yield a study with secrets, and the requests of a server with one answer to `Evaluate`."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            heard.append((self.path, self.headers["Authorization"]))
            usual = 200, '{"protocolVersion": 1.0, "models": ["forward"], "inputSizes": [2]}'
            code, body = (status, answer) if "Evaluate" in self.path else usual
            if code:
                self.send_response_only(code)
                self.end_headers()
                self.wfile.write(body.encode())

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = (
            f"//me:SECRET1@127.0.0.1:{server.server_port}/m?key=SECRET2', config: {{a: [SECRET3]}}"
        )
        try:
            text = STUDY.replace("//127.0.0.1:4242'", url)
            yield uqcore.load_study(write_study(folder, text)), heard
        finally:
            server.shutdown()


@pytest.mark.parametrize("status", [502, 503, 504, 429, 401, None])
def test_a_gateways_answer_or_a_lost_connection_is_not_the_models(tmp_path, status):
    with stand_in(tmp_path, status, "SECRET2") as (study, _), pytest.raises(Unavailable) as raised:
        one_run(study)
    assert "cannot use 'forward' at http://127.0.0.1:" in str(raised.value)
    assert str(status or "lost") in str(raised.value)
    assert "SECRET" not in f"{raised.value} {study.simulator!r}"


def test_secrets_reach_the_server_and_do_not_come_back(tmp_path):
    error = '{"error": {"type": "InvalidInput", "message": "bad SECRET3 at ?key=SECRET2, SECRET1"}}'
    with stand_in(tmp_path, 400, error) as (study, heard):
        assert one_run(study).message == "InvalidInput: bad … at ?…, …"
    assert heard[-1] == ("/m/Evaluate?key=SECRET2", "Basic bWU6U0VDUkVUMQ==")


@pytest.mark.parametrize("url", ["ftp://me:SECRET@127.0.0.1", "http://me:SECRET/@127.0.0.1"])
def test_a_wrong_url_is_not_quoted(tmp_path, url):
    with pytest.raises(InputError, match="`url` must be like") as raised:
        uqcore.load_study(write_study(tmp_path, STUDY.replace("http://127.0.0.1:4242", url)))
    assert "SECRET" not in str(raised.value)


def test_null_is_nan(tmp_path):
    with stand_in(tmp_path, 200, '{"output":[[null,3.0]]}') as (study, _):
        assert one_run(study).values["y"] == pytest.approx([np.nan, 3], nan_ok=True)


@pytest.mark.slow
def test_a_hung_run_is_not_held_against_those_behind_it(tmp_path):
    with served(tmp_path) as path:
        hung, *behind = statuses(uqcore.load_study(path), [600, 0, 0], gap=0.2)
    assert hung == "timeout"
    assert ["stuck on a run that timed out" in status for status in behind] == [True, True]


@pytest.mark.slow
def test_a_server_with_workers_to_spare_times_each_run(tmp_path):
    with served(tmp_path, workers=4) as path:
        found = statuses(uqcore.load_study(path), [600, 600, 0.5, 600, 0], gap=0.2)
    assert found == ["timeout", "timeout", "ok", "timeout", "ok"]


@pytest.mark.slow
def test_a_study_with_more_workers_than_its_server_loses_no_run(tmp_path):
    with served(tmp_path) as path:
        path.write_text(path.read_text().replace("[0, 0.5]", "[0.4, 0.5]"))
        runs = update(path, workers=6)["runs"]
    assert runs["run_status"].values.tolist() == ["ok"] * 12
    assert runs["y"].values[:, 1] == pytest.approx(runs["cell"].values)
