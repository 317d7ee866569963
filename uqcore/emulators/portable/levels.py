"""The link from one level of fidelity to the next, as nodes."""

import numpy as np

from uqcore.emulators.fidelity.emulator import Frame, LevelEmulator
from uqcore.emulators.fidelity.link import matern
from uqcore.emulators.portable.graph import Node, Traced, ones, side_by_side
from uqcore.emulators.portable.processes import at_level, logged, squared_distances


def _unit(frame: Frame, x: Node) -> Traced:
    """`Frame.unit`."""
    scaled = (logged(x, np.flatnonzero(frame.logarithmic).tolist()) - frame.low) / frame.span
    numbers = [scaled.columns(j) for j in np.flatnonzero(frame.levels == 0)]
    marks = [at_level(x.columns(j), k) for j, n in enumerate(frame.levels) for k in range(int(n))]
    return side_by_side([*numbers, *(mark / 2**0.5 for mark in marks)])


def linked_moments(
    level: LevelEmulator, x: Node, mean_below: Traced, variance_below: Traced
) -> tuple[Traced, Traced]:
    """`LevelEmulator._moments`, given the noise-free prediction of the level below."""
    frame, links, runs = level.frame, level.links, level._runs
    unit, m = _unit(frame, x), (mean_below - frame.centre) / frame.spread
    inherited = np.sqrt(np.maximum(variance_below, 0)) / frame.spread * links.gain * links.related
    rough = matern(squared_distances(unit / links.spacing, runs.unit / links.spacing))
    passed_on = rough * inherited * links.inherited(runs)
    # `Links.features` and `amplitudes` are these terms, times sds that differ from link to link.
    terms = side_by_side([ones(x), m, m**2, unit - 0.5])
    heights = side_by_side([ones(x), (m - links.zero) / np.hypot(1, links.zero)])
    features, amplitudes = links.features(runs), links.amplitudes(runs)
    term_sds = [features[:, 0, 0], *map(links.sd, ["rho", "kappa", *["beta"] * unit.width])]
    height_sds = [links.sd("delta"), links.sd("gamma")]
    means, variances = [], []
    for k, lengths in enumerate(links.lengths):
        feature = terms * np.array([sd[k] for sd in term_sds])
        amplitude = heights * np.array([sd[k] for sd in height_sds])
        smooth = matern(squared_distances(unit / lengths, runs.unit / lengths))
        cross = smooth * (amplitude @ amplitudes[k].T) + passed_on + feature @ features[k].T
        v = cross @ level._whitener[k].T
        prior = (amplitude**2).total() + (feature**2).total() + inherited**2
        means.append(m * links.related + v @ level._white[k])
        variances.append(np.maximum(prior - (v**2).total(), 0))
    each = side_by_side(means)
    mean = each.total() / len(means)
    variance = (side_by_side(variances) + (each - mean) ** 2).total() / len(means)
    return level._unscaled(mean), level.inflation * frame.spread**2 * variance
