"""A short sample of benchmarks/trust: random studies, against their true answers."""

from pathlib import Path

import pytest
from scipy import stats

SAMPLE = [
    ("spread", "running_out"),
    ("spread", "resonant"),
    ("dependent", "modes"),
    ("scenarios", "waves"),
    ("failure", "modes"),
    ("failure", "jittery"),
    ("two_meshes", "scaling"),
    ("optimum", "jittery"),
    ("design", "scaling"),
    ("forecast", "scaling"),
]


@pytest.mark.slow
def test_random_studies_are_not_wrong_by_far_and_their_intervals_hold(monkeypatch):
    """A study's claims err together, so each counts once. The false-alarm rate is 1 in 1,000."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks/trust")
    from audit import audit

    studies = [audit(question, family, seed=1) for question, family in SAMPLE]

    sure = [rows for rows in studies if not any(row["doubts"] for row in rows)]
    assert len(studies) - len(sure) <= stats.binom.isf(1e-3, len(studies), 0.15)
    assert not [row for rows in sure for row in rows if row["far"]]
    assert sum(not rows[0]["held"] for rows in sure) <= stats.binom.isf(1e-3, len(sure), 0.05)
