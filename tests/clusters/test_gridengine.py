"""A study on a real Grid Engine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from uqcore import open_study

HERE = Path(__file__).parent
ALONE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_jobs_get_the_users_variables_unseen_by_others_and_survive_a_deletion(site, tmp_path):
    packages = os.environ.get("UQFLOW_GRIDENGINE")
    if not packages or subprocess.run([*ALONE, "true"]).returncode:
        pytest.skip("this needs namespaces, and UQFLOW_GRIDENGINE as .ci/run sets it")
    body = """
        import subprocess
        if count == 1:
            os.system("qdel $JOB_ID")
            time.sleep(100)
        listed = subprocess.check_output("qstat -j $JOB_ID", shell=True, text=True)
        assert "hunter2" not in listed and "PREFECT_API_KEY" not in os.environ
        assert os.environ["LICENCE"] == "it's hunter2"
        assert len(bytearray(180_000_000))
        y = int(os.environ["NSLOTS"])
    """
    cluster = {"kind": "sge", "workers": 1, "cores": 2, "memory": "200MB"}
    path = site.write(2, body, cluster=cluster)
    driver = [sys.executable, "-c", "import driving, sys; driving.make_runs(sys.argv[1])", path]
    secrets = {"LICENCE": "it's hunter2", "PREFECT_API_KEY": "hunter2"}

    command = [*ALONE, "bash", HERE / "gridengine.sh", packages, tmp_path / "sge", *driver]
    subprocess.run(command, cwd=HERE.parent, env=os.environ | secrets, check=True, timeout=300)

    runs = open_study(site.store).runs
    assert list(runs["y"].values) == [2, 2], runs["run_message"].values
    assert len(site.calls()) == 3
