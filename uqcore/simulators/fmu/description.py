"""What an FMU's `modelDescription.xml` says, read without FMPy so that any machine can."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf, isnan, nan, prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from uqcore.simulators.values.units import Conversion, conversion

_TRUE = ("true", "1")
_FLOATS = ("Real", "Float32", "Float64")
_NO_NUMBERS = ("String", "Binary", "Clock")


@dataclass(frozen=True)
class Variable:
    """One variable, with the attributes of its declared type where it has none of its own."""

    name: str
    type: str
    reference: str
    causality: str
    settable: bool
    guess: bool
    """Whether its start value only seeds the solving of the model's initial equations."""
    continuous: bool
    size: int
    limits: tuple[float, float]
    unit: str
    relative: bool
    """Whether it is a difference, such as a rise in temperature, to which no offset applies."""
    displays: Mapping[str, Conversion]
    """The way to each display unit that the FMU defines for its unit."""
    items: Mapping[str, int]
    """An enumeration's values, by their names."""

    @property
    def numeric(self) -> bool:
        return self.type not in _NO_NUMBERS

    def conversion(self, unit: str) -> Conversion:
        """Return the way from its values to a study's unit, or raise `ValueError`."""
        if not self.unit or unit in ("", self.unit):
            return Conversion()
        way = self.displays.get(unit) or conversion(self.unit, unit)
        return Conversion(way.factor) if self.relative else way

    def start_value(self, given: Any) -> Any:
        """Return an input as the variable takes it, or raise `ValueError` if it cannot."""
        if len(values := given if isinstance(given, list) else [given]) != self.size:
            raise ValueError(f"the FMU takes {self.size} values for it, not {len(values)}")
        taken = [self._element(value) for value in values]
        return taken if self.size > 1 else taken[0]

    def _element(self, value: Any) -> Any:
        if not self.numeric and isinstance(value, str):
            return value
        if self.type == "Boolean" and isinstance(value, str):
            value = {"true": True, "false": False}.get(value.lower(), value)
        try:
            number = float(self.items.get(value, value))
        except ValueError:
            number = nan
        if self.items and number not in self.items.values():
            raise ValueError(f"{value!r} is none of the FMU's {', '.join(self.items)}")
        if isnan(number) or not (self.type in _FLOATS or number.is_integer()):
            raise ValueError(f"the FMU's variable is of type {self.type}, which {value!r} is not")
        return number if self.type in _FLOATS else int(number) if self.numeric else value

    def breach(self, value: Any) -> str | None:
        """Return a clause on a start value that lies outside the variable's `min` and `max`."""
        (low, high), values = self.limits, value if isinstance(value, list) else [value]
        if self.numeric and min(values) < low:
            return f"{min(values):g} is below the FMU's `min`, {low:g}"
        if self.numeric and max(values) > high:
            return f"{max(values):g} is above the FMU's `max`, {high:g}"
        return None


@dataclass(frozen=True)
class Description:
    variables: Mapping[str, Variable]
    """By name, and by each alias of FMI 3."""
    experiment: Mapping[str, float]
    """The default experiment's `startTime`, `stopTime` and `stepSize`, where it has them."""
    co_simulation: bool
    """Whether the model has a solver of its own, which is then used."""
    variable_step: bool
    internal_step: float | None

    def target(self, name: str) -> Variable | None:
        """Return the variable that an input sets. In FMI 2, aliases share a value reference."""
        if (named := self.variables.get(name)) is None or named.settable:
            return named
        place = named.type, named.reference
        aliases = (v for v in self.variables.values() if (v.type, v.reference) == place)
        return next((alias for alias in aliases if alias.settable), None)


def describe(fmu: Path) -> Description:
    """Read a `.fmu` file or a folder with its content, or raise `ValueError`."""
    try:
        folder: Any = fmu if fmu.is_dir() else zipfile.Path(fmu)
        root = ElementTree.fromstring((folder / "modelDescription.xml").read_bytes())
    except (OSError, KeyError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise ValueError(f"{fmu.name} is not an FMU: {error}") from None
    if not (version := root.get("fmiVersion", "")).startswith(("2.", "3.")):
        raise ValueError(f"{fmu.name} is of FMI {version}. Export it for FMI 2 or 3.")
    solver, experiment = root.find("CoSimulation"), root.find("DefaultExperiment")
    if solver is None and root.find("ModelExchange") is None:
        raise ValueError(f"{fmu.name} is for neither Co-Simulation nor Model Exchange")
    stepping, times = ({} if each is None else each.attrib for each in (solver, experiment))
    return Description(
        dict(_variables(root)),
        {key: float(times[key]) for key in ("startTime", "stopTime", "stepSize") if key in times},
        co_simulation=solver is not None,
        variable_step=solver is None
        or stepping.get("canHandleVariableCommunicationStepSize") in _TRUE,
        internal_step=float(stepping.get("fixedInternalStepSize", 0)) or None,
    )


def _typed(element: Element) -> Element:
    """Return the element that holds a type's attributes, which in FMI 2 is a child."""
    is_wrapped = element.tag in ("ScalarVariable", "SimpleType")
    children = (child for child in element if is_wrapped and child.tag != "Annotations")
    return next(children, element)


def _variables(root: Element) -> Iterator[tuple[str, Variable]]:
    types = {
        each.attrib["name"]: _typed(each) for each in root.iterfind("TypeDefinitions/*[@name]")
    }
    displays = {unit.get("name"): _displays(unit) for unit in root.iterfind("UnitDefinitions/*")}
    elements = root.findall("ModelVariables/*[@name]")
    starts = {element.get("valueReference"): element.get("start", "1") for element in elements}
    for element in elements:
        typed = _typed(element)
        declared = types.get(typed.get("declaredType", ""), Element(""))
        given = declared.attrib | typed.attrib | element.attrib
        causality, variability = given.get("causality", "local"), given.get("variability")
        has_start = given.get("initial") in ("exact", "approx") and variability != "constant"
        sizes = (
            d.get("start") or starts.get(d.get("valueReference"), 1)
            for d in element.findall("Dimension")
        )
        low, high = _range_of(typed.tag)
        variable = Variable(
            given["name"],
            typed.tag,
            given.get("valueReference", ""),
            causality,
            settable=causality in ("parameter", "input")
            or (has_start and causality != "structuralParameter"),
            guess=given.get("initial") == "approx",
            continuous=typed.tag in _FLOATS and variability in (None, "continuous"),
            size=prod(map(int, sizes)),
            limits=(float(given.get("min", low)), float(given.get("max", high))),
            unit=given.get("unit", ""),
            relative=given.get("relativeQuantity") in _TRUE,
            displays=displays.get(given.get("unit"), {}),
            items={i.attrib["name"]: int(i.attrib["value"]) for i in declared.iterfind("Item")},
        )
        for named in (element, *element.iterfind("Alias")):
            yield named.attrib["name"], variable


def _displays(unit: Element) -> dict[str, Conversion]:
    return {
        each.attrib["name"]: Conversion(float(each.get("factor", 1)), float(each.get("offset", 0)))
        for each in unit.iterfind("DisplayUnit")
        if each.get("inverse") not in _TRUE
    }


def _range_of(kind: str) -> tuple[float, float]:
    """Return what a type can hold. A larger integer would wrap around on its way into C."""
    if re.fullmatch(r"U?Int\d+|Integer", kind):
        held = np.iinfo("int32" if kind == "Integer" else kind.lower())
        return held.min, held.max
    return (0, 1) if kind == "Boolean" else (-inf, inf)
