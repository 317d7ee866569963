"""A netCDF file as a table."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.errors import InputError
from uqcore.simulators.dates import calendar_texts
from uqcore.simulators.tables.columns import FileTable

NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
"""How such a file starts."""
_FILLS = {"_FillValue", "missing_value"}
MAX_VALUES = 200_000_000


@contextmanager
def open_netcdf(path: Path) -> Iterator[Any]:
    """Open a netCDF file as an xarray Dataset, with times left as the numbers that it holds."""
    import xarray as xr
    from netCDF4 import default_fillvals

    try:
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as raw:
            for variable in raw.variables.values():
                # What was never written holds the default fill, which xarray does not know.
                if variable.dtype.kind == "f" and not _FILLS & variable.attrs.keys():
                    variable.attrs["_FillValue"] = variable.dtype.type(default_fillvals["f8"])
            yield xr.decode_cf(raw, decode_times=False, decode_timedelta=False)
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
    calendar = variable.attrs.get("calendar", "standard")
    texts = calendar_texts(variable.values, variable.attrs["units"], calendar)
    return variable.copy(data=np.array(texts, object).reshape(variable.shape))


def netcdf_table(path: Path, expected: Collection[str], keys: Collection[str]) -> FileTable:
    """Return a row for each element of the variables `keys`. Others may have further axes."""
    with open_netcdf(path) as data:
        header = list(data.variables)
        names = FileTable(path.name, header, list(np.arange(len(header))[:, None]), [], expected)
        found = {n: header[c] for n in expected if (c := names.find(n)) is not None}
        over = {
            d: data.sizes[d] for key in sorted(keys) if key in found for d in data[found[key]].dims
        }
        size = prod(over.values())
        columns, axes, copies, units = [], {}, {}, {}
        counts: dict[str, NDArray[Any]] = {}
        for column, name in enumerate(header):
            variable = data.variables[name]
            rest = {dim: n for dim, n in variable.sizes.items() if dim not in over}
            if rest and name not in found.values():  # it is listed, but not loaded
                columns.append(np.broadcast_to(np.nan, size))
                continue
            if size * prod(rest.values()) > MAX_VALUES:
                raise InputError(f"{path.name}: '{name}' has more than {MAX_VALUES:,} values")
            variable = dated(variable) if name in found.values() else variable
            units[column] = unit_of(variable)
            columns.append(_cells(variable.set_dims(over | rest).values, (size, *rest.values())))
            if rest:
                axes[column] = {
                    d: dated(data.variables[d]).values if d in header else None for d in rest
                }
                counts |= {d: data[d].values for d in rest if d in header and is_dated(data[d])}
            if size and not set(over) <= set(variable.dims):
                copied = np.ones(tuple(over.values()), bool)
                copied[tuple(slice(None) if d in variable.dims else 0 for d in over)] = False
                copies[column] = copied.ravel()
    return FileTable(
        path.name, header, columns, range(1, size + 1), expected, ".", axes, copies, counts, units
    )


def _cells(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        cells = values.ravel().tolist()
        texts = [c.decode(errors="replace") if isinstance(c, bytes) else str(c) for c in cells]
        values = np.array(texts, np.dtypes.StringDType())
    return values.reshape(shape)
