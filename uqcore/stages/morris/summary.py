"""What the report says of a screening."""

import numpy as np

from uqcore.stages.morris.result import Screening
from uqcore.stages.summary import Bars, Figure, Panel, Summary, Table
from uqcore.wording import listing

_NEGLIGIBLE = 0.05  # of the largest mean effect
_EFFECTS = (
    "An effect is the change from moving one input alone (Morris's method). Low and high are the "
    "95% interval of its mean size, and the sd shows how much it varies with the other inputs."
)


def summarise_screening(output: str, found: Screening) -> Summary:
    order = np.argsort(-found.mu_star, kind="stable")
    names, mean, sigma = found.input[order], found.mu_star[order], found.sigma[order]
    low, high = found.mu_star_low[order], found.mu_star_high[order]
    warnings = []
    if unknown := list(names[np.isnan(mean)]):
        warnings.append(f"Too few runs succeeded to screen {listing(unknown)} for {output}.")
    if not mean[0] > 0:
        return Summary([f"No input was seen to change {output}."], warnings)
    finding = f"{output} responds most to {listing(list(names[mean > mean[0] / 3]))}."
    if idle := list(names[high < _NEGLIGIBLE * mean[0]]):
        finding += f" It hardly responds to {listing(idle)}, which can be held constant."
    bars = [Bars(list(names), mean, "mean size", 0, low, high), Bars(list(names), sigma, "sd", 1)]
    caption = "An sd near the mean size points to a curved effect, or to interactions."
    rows = list(zip(names, mean, low, high, sigma, strict=True))
    header = ["input", "mean size", "low", "high", "sd"]
    return Summary(
        [finding],
        warnings,
        advice=[f"If only {output} matters, fix {listing(idle)} to save runs."] if idle else [],
        tables=[Table(f"Effects on {output}", header, rows, caption=_EFFECTS)],
        figures=[Figure(f"Screening of {output}", [Panel(bars, f"change in {output}")], caption)],
    )
