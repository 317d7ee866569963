"""Writing a small array of floats as the two files that version 3 of the zarr format specifies.

A study of many outputs has thousands, and zarr takes a hundred times longer over each.
"""

import json
from pathlib import Path

import numpy as np
import xarray as xr

_MOST = 1024  # numbers: beyond a few blocks of the disk, compression pays


def small_arrays(dataset: xr.Dataset) -> list[str]:
    """Name the variables that `write_small` can write with nothing lost."""
    if set(dataset.coords) - set(dataset.dims):  # each variable would have to list these
        return []
    return [
        str(name)
        for name, array in dataset.data_vars.variables.items()
        if array.dtype == np.float64 and 0 < array.size <= _MOST and not array.attrs
    ]


def write_small(folder: Path, array: xr.Variable) -> None:
    """Write an array as one uncompressed chunk."""
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "dimension_names": array.dims,
        "data_type": "float64",
        "fill_value": "NaN",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        "attributes": {},
    }
    chunk = folder.joinpath("c", *"0" * array.ndim)
    chunk.parent.mkdir(parents=True)
    chunk.write_bytes(array.values.astype("<f8").tobytes())
    (folder / "zarr.json").write_text(json.dumps(metadata))
