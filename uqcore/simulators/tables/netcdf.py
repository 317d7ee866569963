"""A netCDF file as a table."""

from collections import UserDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.errors import InputError
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.values.dates import calendar_texts

NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
"""How such a file starts."""
MAX_VALUES = 200_000_000


class Variables(UserDict[str, Any]):
    """A file's variables, as xarray's. netCDF4 masks and scales each when it is asked for."""

    @property
    def variables(self) -> "Variables":
        return self

    def __getitem__(self, name: str) -> Any:
        import xarray as xr
        from netCDF4 import chartostring

        if (stored := self.data[name]).size > MAX_VALUES:
            raise ValueError(f"'{name}' has more than {MAX_VALUES:,} values")
        values = stored[...]
        if stored.dtype == "S1" and np.ndim(values) == stored.ndim > 0:  # text, letter by letter
            values = chartostring(np.ma.filled(values, b""))
        values = values.astype(float).filled(np.nan) if np.ma.is_masked(values) else values
        return xr.Variable(stored.dimensions[: np.ndim(values)], np.asarray(values), vars(stored))


@contextmanager
def open_netcdf(path: Path) -> Iterator[Variables]:
    """Open a netCDF file, with times left as the numbers that it holds."""
    from netCDF4 import Dataset

    try:
        with Dataset(path) as file:
            yield Variables(file.variables)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path.name} cannot be read as netCDF: {error}") from None


def unit_of(variable: Any) -> str:
    return "" if is_dated(variable) else str(variable.attrs.get("units", ""))


def is_dated(variable: Any) -> bool:
    return " since " in str(variable.attrs.get("units", ""))


def dated(variable: Any) -> Any:
    """Return a variable of times as text, by its own origin, unit and calendar. Others stay."""
    if not is_dated(variable):
        return variable
    texts = calendar_texts(variable.values, variable.attrs["units"], variable.attrs.get("calendar"))
    return variable.copy(data=np.array(texts, object).reshape(variable.shape))


def netcdf_table(path: Path, expected: Collection[str], keys: Collection[str]) -> FileTable:
    """Return a row for each element of the variables `keys`. Others may have further axes."""
    with open_netcdf(path) as data:
        header = list(data)
        names = FileTable(path.name, header, list(np.arange(len(header))[:, None]), [], expected)
        found = {n: header[c] for n in expected if (c := names.find(n)) is not None}
        over = {d: n for k in sorted(keys) if k in found for d, n in data[found[k]].sizes.items()}
        size = prod(over.values())
        columns, axes, copies, units = [], {}, {}, {}
        counts: dict[str, NDArray[Any]] = {}
        for column, name in enumerate(header):
            dims = data.data[name].dimensions[: -1 if data.data[name].dtype == "S1" else None]
            if name not in found.values() and not over.keys() >= set(dims):
                columns.append(np.broadcast_to(np.nan, size))  # it is listed, but not loaded
                continue
            variable = data[name]
            rest = {dim: n for dim, n in variable.sizes.items() if dim not in over}
            if size * prod(rest.values()) > MAX_VALUES:
                raise InputError(f"{path.name}: '{name}' has more than {MAX_VALUES:,} values")
            variable = dated(variable) if name in found.values() else variable
            units[column] = unit_of(variable)
            columns.append(_cells(variable.set_dims(over | rest).values, (size, *rest.values())))
            if rest:
                axes[column] = {d: dated(data[d]).values if d in header else None for d in rest}
                counts |= {d: data[d].values for d in rest if d in header and is_dated(data[d])}
            if size and not set(over) <= set(variable.dims):
                copied = np.ones(tuple(over.values()), bool)
                copied[tuple(slice(None) if d in variable.dims else 0 for d in over)] = False
                copies[column] = copied.ravel()
    rows, parts = range(1, size + 1), (axes, copies, counts, units)
    return FileTable(path.name, header, columns, rows, expected, ".", *parts, is_netcdf=True)


def _cells(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    is_text = values.dtype.kind not in "biuf"
    return (values.astype(np.dtypes.StringDType()) if is_text else values).reshape(shape)
