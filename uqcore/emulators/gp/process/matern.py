"""Products of Matern 5/2 correlations by matrix products, with no exponential for each pair.

g(h) = (1 + h + h² / 3) exp(-h) at h = a - b is a sum of three products of a function of a and a
function of b. The correlation is g(|h|), which is the smaller of g(h) and g(-h).
"""

import numpy as np

from uqcore.arrays import Array, blocks

REACH = 4.0
"""For coordinates within this of 0, the cancellation among the terms costs one digit at most."""

_SIGNS = np.array([1.0, -1.0])[:, None]


def matern_product(a: Array, b: Array, shares: Array) -> Array:
    """Return the product over j of 1 - w_j + w_j g(|a_j - b_j|), for every row of `a` and `b`."""
    out = np.ones((len(a), len(b)))
    t, w = _SIGNS * b.T[:, None], shares[:, None, None]
    # g(s - t) = e⁻ˢeᵗ [(1 + s + s²/3) - t (1 + 2s/3) + t²/3]. A fourth term adds 1 - w.
    # `right` is (d, 2, 4, n) and `left` is (d, 2, rows, 4), for the two signs.
    grown = np.exp(t)
    right = np.stack([grown, -t * grown, t * t * grown / 3, np.ones_like(t)], axis=2)
    for rows in blocks(len(a), max(len(b), 2 * len(shares)), elements=2**15):
        s = _SIGNS * a[rows].T[:, None]
        faded, rest = w * np.exp(-s), np.broadcast_to(1 - w, s.shape)
        left = np.stack([(1 + s + s * s / 3) * faded, (1 + s / 1.5) * faded, faded, rest], axis=3)
        both = np.empty((2, *out[rows].shape))
        for first, second in zip(left, right, strict=True):
            np.matmul(first, second, out=both)
            out[rows] *= np.minimum(both[0], both[1], out=both[0])
    return out
