"""One piece of code spells all numbers, and what it writes reads back as the same number."""

import ast
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import uqcore
from uqcore import wording
from uqcore.wording import chance, coordinate, estimate, exact, number, percent, probability, rough


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (number(1552658, 100), "1,552,660"),
        (number(1.4e6), "1,400,000"),
        (rough(8.2e3), "8,200"),
        (rough(9.1e-5), "9.1e-5"),
        (number(2.5e12), "2.5e12"),
        (number(-0.0), "0"),
        (exact(100 * 0.9999), "99.99"),
        (coordinate(2020.0), "2020"),
        (probability(0.99993), "0.99993"),
        (percent(0.996), "99.6%"),
        (percent(1.0), "100%"),
        (estimate(39.02, 34.0, 41.13), "39.0 (34.0 to 41.1)"),
        (estimate(5, 0.00321, 412), "5 (0.0032 to 412)"),
        (chance(0, 0, 0.0712), "under 0.071"),
    ],
)
def test_spellings(written, expected):
    assert written == expected


@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_a_number_reads_back_to_three_digits(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=5.001e-3, abs=0)


@given(st.lists(st.floats(-1e12, 1e12, allow_subnormal=False), min_size=3, max_size=3))
def test_values_written_together_keep_their_order_and_two_digits(values):
    values.sort()

    read = [float(t.replace(",", "")) for t in wording.together(values, values[2] - values[0])]

    assert read == sorted(read) and read == pytest.approx(values, rel=0.0501, abs=0)


def test_no_stage_or_page_formats_a_float_by_itself():
    """Those that are left name a column, or place something in a picture."""
    root, found = Path(uqcore.__file__).parent, set()
    for path in (*root.glob("stages/**/*.py"), *root.glob("report/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            spec = isinstance(node, ast.FormattedValue) and node.format_spec
            if spec and ast.unparse(spec)[-2] in "efg%":
                found.add(ast.unparse(node.value))

    assert found == {"which.at", "x", "share"}
