"""Processes whose covariance is a Kronecker product Σ ⊗ A: of outputs, and of inputs.

Along the eigenvectors of Σ such a process is a set of independent ones that share A, so the
product is never formed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from uqcore.arrays import Array
from uqcore.emulators.base import Components
from uqcore.emulators.gp.process.kernels import MATERN, Kernel
from uqcore.emulators.multi.cells import Cells, Fit
from uqcore.emulators.multi.principal import affordable, best_count, truncation_errors
from uqcore.emulators.multi.shared import Shared, plain_process

_MOST_CHOSEN = 60  # twice as many as `principal` takes, since these share one search
_APART = 1e3  # between cells with different names, which no length scale can then correlate
# The main components hold this share of the variance, with this many runs for each. The later ones
# are mostly rough, and would have as much say in the length scales.
_MAIN_SHARE, _RUNS_PER_MAIN = 0.999, 5
_GROUPED = 0.5  # cells are grouped while the mean size of their correlations is above this
# The search for the coordinates' log rates and log nugget starts smooth and nearly exact. Its
# bounds run from cells that all agree to independent ones. It is coarse, as each step factorises C.
_START_NUGGET, _RATE_BOUNDS, _NUGGET_BOUNDS = -8.0, (-3, 9), (-18, 2)
_SEARCH = {"eps": 1e-3, "maxfun": 80, "ftol": 1e-4}
_TURNS = 2  # of estimating C and then A: the first C rests on a rough A


def fit_separable(x: Array, cells: Cells, *, fit: Fit, count: int | None = None) -> Components:
    """Fit the multivariate process of Conti and O'Hagan (2010), with any Σ.

    Σ is integrated out, which leaves |Z'PZ| in the likelihood. That must have full rank, so the
    length scales are estimated from the main principal components alone. One smooth
    combination of outputs can mislead that estimate, so a second takes Σ to be proportional to the
    runs' covariance, and the lower leave-one-out error decides.
    """
    scores, variances = cells.scores, (cells.scores**2).sum(0)
    main = 1 + int(np.searchsorted(np.cumsum(variances), _MAIN_SHARE * variances.sum()))
    leading = (scores / scores.std(0))[:, : min(main, max(1, len(x) // _RUNS_PER_MAIN))]
    pilot = Shared(plain_process(x, leading.sum(1), fit))
    options = [pilot.refit(leading, profile) for profile in (_determinant, _trace)]
    shared = min(options, key=lambda s: np.minimum(s.left_out_errors(scores), variances).sum())
    chosen = best_count(shared.left_out_errors(scores), variances)
    r = min(count or min(chosen, affordable(len(x), _MOST_CHOSEN)), len(variances))
    # The eigenvectors of Z'PZ, (r, r), turn the scores into independent processes.
    rotation = linalg.eigh(shared.squares(scores[:, :r]))[1][:, ::-1]
    fitted = [shared.condition(score) for score in (scores[:, :r] @ rotation).T]
    basis = cells.axes(np.eye(len(variances), r) @ rotation)
    return cells.form(basis, fitted, cells.residual(truncation_errors(scores, r)))


def _determinant(squares: Array) -> tuple[float, Array]:
    """Return log|S| / 2 and its gradient S⁻¹ / 2: the profile for any Σ."""
    values, vectors = linalg.eigh(squares)
    values = np.maximum(values, 0) + 1e-12 * max(values[-1], 1)
    return np.log(values).sum() / 2, vectors / values @ vectors.T / 2


def fit_groups(x: Array, cells: Cells, *, fit: Fit) -> Components:
    """Cluster the cells by their correlation, and give each cluster its own separable process."""
    labels = np.ones(1)
    if cells.z.shape[1] > 1:
        distances = 1 - abs(1 - pdist(cells.z.T, "correlation"))
        tree = hierarchy.linkage(distances.clip(0), "average")
        labels = hierarchy.fcluster(tree, 1 - _GROUPED, "distance")
    forms = []
    for own in (labels == label for label in np.unique(labels)):
        varying = cells.varying.copy()
        varying[cells.varying] = own
        part = Cells(cells.centre, varying, cells.scale[own], cells.z[:, own])
        forms.append(fit_separable(x, part, fit=fit))
    basis, residual = np.hstack([f.basis for f in forms]), np.hstack([f.residual for f in forms])
    return Components(cells.centre, basis, [s for form in forms for s in form.scores], residual)


def fit_index(
    x: Array, cells: Cells, *, fit: Fit, coords: Sequence[Array], count: int | None = None
) -> Components:
    """Treat the cells' coordinates as further inputs of one process with a product kernel.

    Then Σ = σ² C, for a Matérn 5/2 correlation C of the coordinates (Rougier, 2008). The
    parameters of A and of C are estimated in turn. Each cell keeps its own mean and scale.
    """
    axes = list(coords) or [np.arange(len(cells.centre), dtype=float)]
    scaled = [
        _APART * np.arange(len(g)) if g.dtype.kind in "OTU" else (g - g.min()) / (np.ptp(g) or 1)
        for g in map(np.asarray, axes)
    ]
    places = np.column_stack([g.ravel() for g in np.meshgrid(*scaled, indexing="ij")])
    places, z = places[cells.varying], cells.z
    shared = Shared(plain_process(x, cells.scores[:, 0], fit))
    theta = np.append(np.ones(places.shape[1]), _START_NUGGET)
    for _ in range(_TURNS):
        theta = _fit_coordinates(places, shared.squares(z), theta)
        values, vectors = linalg.eigh(_correlations(places, theta))
        white = z @ vectors / np.sqrt(values)
        shared = shared.refit(white, _trace)
    variance = shared.squares(white).trace() / (white.shape[1] * shared.pilot.dof)
    values, vectors = values[::-1], vectors[:, ::-1]
    scores = z @ vectors
    chosen = best_count(shared.left_out_errors(scores), (scores**2).sum(0))
    r = min(count or min(chosen, affordable(len(x), _MOST_CHOSEN)), len(values))
    fitted = [shared.condition(scores[:, j], variance * values[j]) for j in range(r)]
    left = linalg.qr(scores[:, r:] / np.sqrt(len(x) - 1), mode="economic")[1]
    return cells.form(vectors[:, :r], fitted, vectors[:, r:] @ left.T)


def _trace(squares: Array) -> tuple[float, Array]:
    """Return k log(tr S) / 2 and its gradient: the profile for Σ = σ² I."""
    k, total = len(squares), abs(squares.trace()) + 1e-12  # rounding can make it negative
    return k * np.log(total) / 2, np.eye(k) * (k / total / 2)


def _correlations(places: Array, theta: Array) -> Array:
    """Return C, where `theta` holds the logs of a rate for each coordinate and of a nugget."""
    points = places * np.exp(theta[:-1])
    smooth = Kernel(MATERN, radial=False)(points, points)
    return smooth + np.exp(theta[-1]) * np.eye(len(points))


def _fit_coordinates(places: Array, squares: Array, start: Array) -> Array:
    def cost(theta: Array) -> float:
        # log|C| / k + log tr(C⁻¹ Z'PZ), with σ² profiled out.
        factor = linalg.cho_factor(_correlations(places, theta))
        total = linalg.cho_solve(factor, squares).trace() + 1e-12
        return float(2 * np.log(factor[0].diagonal()).mean() + np.log(total))

    bounds = [_RATE_BOUNDS] * places.shape[1] + [_NUGGET_BOUNDS]
    return optimize.minimize(cost, start, bounds=bounds, options=_SEARCH).x
