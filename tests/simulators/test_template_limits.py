"""A template or command that would never be written is refused when the study is read."""

import json

import pytest
from studies import write_study

import uqcore
from uqcore.errors import InputError
from uqcore.simulators.command import limits

TIME, MEMORY = "takes more than", "too much memory"


def load(folder, deck="", command="echo {{ a }}"):
    text = f"""
        inputs: {{a: {{uniform: [0, 1]}}}}
        simulator: {{command: {json.dumps(command)}, templates: {{deck: deck.j2}}}}
        outputs: {{y: {{from: stdout}}}}
    """
    return uqcore.load_study(write_study(folder, text, deck_j2=deck))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("deck", "reason"),
    [
        ("{{ a + 9 ** (9 ** 9) }}", "a power has more than"),
        ("{{ 'x' | center(9000000000) }}", MEMORY),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", TIME),
        slow("{{ range(10 ** 9) | sum }}", "Range too big"),
        slow("{{ 'x' * 10 ** 10 }}", MEMORY),
        slow("{{ [a] * 10 ** 10 if a > 0.9 else a }}", MEMORY),
        slow("{{ a | width(10 ** 10) }}", MEMORY),
        slow("{{ '%2000000000f' % a }}", MEMORY),
        slow("{{ '{:9000000000}'.format(a) }}", MEMORY),
        slow("{{ 7 | round(-1000000000) }}", TIME),
        slow("{% set n = 9 ** 4000 %}" + "{% set n = n * n %}" * 30, TIME),
        slow("{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(50) }}", TIME),
    ],
    ids=lambda value: value[:30],
)
def test_a_runaway_template_is_refused(deck, reason, tmp_path, monkeypatch, memory_cap):
    if reason == TIME:
        monkeypatch.setattr(limits, "SECONDS", 0.2)

    with pytest.raises(InputError, match=f"deck.*{reason}"):
        load(tmp_path, deck)


def test_a_command_that_no_program_could_be_given_is_refused(tmp_path):
    with pytest.raises(InputError, match=f"simulator.command: .*{MEMORY}"):
        load(tmp_path, command="echo {{ 'x' * 20000000 }}")


def test_ordinary_powers_repetition_and_loops_are_written(tmp_path):
    deck = "{{ 2 ** 64 }} {{ a ** -2 }} {{ '-' * 3 }}"
    deck += "{% for i in range(2) %} {{ i ** 99999 }}{% endfor %}"

    texts, _ = load(tmp_path, deck).simulator.render({"a": 0.5}, 1)

    assert texts["deck"] == "18446744073709551616 4.0 --- 0 1"
