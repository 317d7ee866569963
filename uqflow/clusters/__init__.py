"""Dask workers for a study: on this machine, on a batch queue or on Kubernetes."""
