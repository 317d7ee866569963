"""A unit is converted rightly or refused. The factors are from the units' definitions."""

import numpy as np
import pytest

from uqcore.simulators.values.units import conversion


@pytest.mark.parametrize(
    ("theirs", "ours", "value"),
    [
        ("Hz", "rpm", 60),
        ("kHz", "rad/s", 2000 * np.pi),
        ("RPM", "Hz", 1 / 60),
        ("rev/min", "rad/s", np.pi / 30),
        ("mm/Hz", "m s", 1e-3),
        ("Hz", "1/min", 60),
        ("degrees", "rad", np.pi / 180),
        ("1", "%", 100),
        ("-", "%", 100),
        ("1", "ppm", 1e6),
        ("ppb", "ppm", 1e-3),
        ("ppmv", "mol/mol", 1e-6),
        ("g/kg", "%", 0.1),
        ("Ohm", "kOhm", 1e-3),
        ("MOhm", "Ω", 1e6),
        ("cfs", "m3/s", 0.3048**3),
        ("kNm", "N m", 1000),
        ("N-m", "kN-m", 1e-3),
        ("℃", "K", 274.15),
        ("PPM", "ppb", 1000),
        ("m AOD", "cm", 100),
        ("masl", "m", 1),
        ("mb", "Pa", 100),
        ("degrees_Celsius", "K", 274.15),
        ("Deg F", "°C", -31 / 1.8),
        ("Kelvin", "Celsius", -272.15),
        ("Volts", "mV", 1000),
        ("t CO2", "kg CO2", 1000),
        ("% RH", "%", 1),
        ("-", "m", 1),
        ("NTU", "ntu", 1),
    ],
)
def test_one_of_theirs_is_so_many_of_ours(theirs, ours, value):
    assert conversion(theirs, ours)(np.array(1.0)) == pytest.approx(value, rel=1e-10)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("1/s", "rpm"),
        ("1", "degree"),
        ("1", "m"),
        ("g/g", "m3/m3"),
        ("ppmv", "mg/kg"),
        ("ppt", "ppm"),
        ("ton", "kg"),
        ("mt", "kg"),
        ("MBtu", "J"),
        ("Mm3", "m3"),
        ("psig", "bar"),
        ("m", "widgets"),
        ("kEUR", "EUR"),
        ("m3 x1000", "l"),
        ("mm w.e./yr", "m w.e./d"),
        ("ft below surface", "m above datum"),
        ("dB", "%"),
    ],
)
def test_what_cannot_be_converted_is_refused(theirs, ours):
    with pytest.raises(ValueError, match="the study's unit"):
        conversion(theirs, ours)
