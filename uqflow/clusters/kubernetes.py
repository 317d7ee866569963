"""Workers as pods, through the Dask operator."""

import math
import secrets
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from distributed import Client

from uqcore.errors import InputError, UqflowError
from uqcore.spec.cluster import Cluster
from uqflow.clusters.fleets import Fleet
from uqflow.clusters.launchers import WORKER_MEMORY
from uqflow.clusters.roster import Member

_FORGOTTEN_AFTER = 3600  # idle seconds until the operator removes the cluster of a killed driver


def cluster_resource(cluster: Cluster, name: str) -> dict[str, Any]:
    """Return the DaskCluster: no workers yet, each with the study's volume and a run's share."""
    from dask_kubernetes.operator import make_cluster_spec

    command = f"dask worker --no-nanny --memory-limit 0 --nthreads {cluster.runs_per_job}"
    resource = make_cluster_spec(
        name,
        image=cluster.image,
        n_workers=0,
        resources={"requests": {"cpu": "500m", "memory": "512Mi"}},
        env=[],
        worker_command=command,
        idle_timeout=_FORGOTTEN_AFTER,
    )
    scheduler = resource["spec"]["scheduler"]["spec"]["containers"][0]
    scheduler["args"] = ["dask", "scheduler", *scheduler["args"][1:]]
    share = {"cpu": str(cluster.cores * cluster.runs_per_job)}
    if cluster.memory:
        size = cluster.memory * cluster.runs_per_job + WORKER_MEMORY
        share["memory"] = f"{math.ceil(size / 2**20)}Mi"
    pod = resource["spec"]["worker"]["spec"]
    pod["volumes"] = [{"name": "study", "persistentVolumeClaim": {"claimName": cluster.claim}}]
    pod["containers"][0] |= {
        "resources": {"requests": share, "limits": share},
        "volumeMounts": [{"name": "study", "mountPath": cluster.mount}],
    }
    return resource


def keep_awake(client: Client) -> object:
    """Return a task that no worker can take. While it is held, the scheduler is not idle."""
    return client.submit(int, pure=False, workers=["no-such-worker"])


class Pods(Fleet):
    """A DaskCluster of this study's own. The operator replaces the pods that are lost."""

    def __init__(self, cluster: Cluster) -> None:
        if not find_spec("dask_kubernetes"):
            raise InputError("cluster.kind: kubernetes needs the package dask-kubernetes.")
        from dask_kubernetes.operator import KubeCluster

        resource = cluster_resource(cluster, f"uqflow-{secrets.token_hex(4)}")
        try:
            self._cluster = KubeCluster(
                custom_cluster_spec=resource, namespace=cluster.namespace, quiet=True
            )
        except Exception as error:
            raise UqflowError(f"Kubernetes cannot start the Dask cluster: {error}") from None
        super().__init__(Client(self._cluster, set_as_default=False))
        self._size, self._presence = 0, keep_awake(self.client)

    def adjust(self, wanted: int, members: Sequence[Member]) -> None:
        # The operator retires idle workers first, but busy ones before pods that are pending.
        busy = sum(bool(member.tasks) for member in members)
        kept = sum(not member.dismissed for member in members)
        size = max(wanted, kept)
        if size > self._size or (size < self._size and (len(members) >= self._size or not busy)):
            self._cluster.scale(size)
            self._size = size
        for member in members:  # which of the idle ones go is the operator's choice
            member.dismissed = False

    def close(self) -> None:
        super().close()
        self._cluster.close()
