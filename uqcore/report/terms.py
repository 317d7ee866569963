"""The field's words, explained for a reader who has not seen the manual."""

import re

# Each term, the pattern that finds it in a report, and its meaning.
_TERMS = (
    ("run", r"runs?", "One execution of the simulator, with one value for each input."),
    ("round", r"rounds?", "A batch of runs, chosen with the results of all earlier ones in hand."),
    (
        "95% interval",
        r"95%|intervals?",
        "A range that holds the true value with 95% probability. After a mean, a probability or a "
        "share, it shows how precisely this study has worked that out. It does not allow for "
        "errors of the simulator itself, unless the text says so.",
    ),
    (
        "sd, spread",
        r"sd|spread",
        "The standard deviation: the typical distance from the mean. About 95% of values lie "
        "within two sd of it.",
    ),
    ("variance", r"variance", "The square of the sd. Unlike the sd, it can be split among causes."),
    (
        "quantile",
        r"quantiles?|median",
        "The value that a given share of cases stay below. The median is the 50% quantile.",
    ),
    ("density", r"density", "How likely each value is. The area under the curve is 1."),
    (
        "correlation",
        r"correlat\w+",
        "How closely two quantities move together: 1 if in step, 0 if not at all, and -1 if one "
        "falls as the other rises.",
    ),
    ("cell", r"cells?", "One value of an output that is a series or a map."),
    ("control", r"controls?", "An input that you choose, as opposed to one that is uncertain."),
    ("scenario", r"scenarios?", "A named set of values for the inputs that you choose."),
    (
        "level of fidelity",
        r"fidelity",
        "One of several versions of the simulator, such as a coarse or a fine mesh. The cheaper "
        "ones are less accurate.",
    ),
    (
        "emulator",
        r"emulat\w+",
        "A fast statistical stand-in for the simulator, fitted to its runs. It also says how "
        "unsure it is. It is valid if, on runs that it was not fitted to, its errors are no larger "
        "than it said, or too small to matter.",
    ),
    (
        "Gaussian process",
        r"Gaussian process|separable process",
        "A smooth surface through the runs, with error bars. Every emulator here is made of one or "
        "more.",
    ),
    (
        "separable process",
        r"separable process",
        "An emulator of a series or a map that fits a surface to each of its values, all equally "
        "smooth.",
    ),
    (
        "principal component",
        r"principal components?",
        "One of a few fixed patterns that add up to a series or a map. Their sizes are emulated, "
        "in place of each cell.",
    ),
    (
        "cross-validation",
        r"cross-validation",
        "A test that needs no new runs: some are left out in turn, and predicted from the rest.",
    ),
    (
        "Latin hypercube",
        r"Latin hypercube",
        "Runs that each have an equally likely slice of every input. A maximin one keeps them "
        "apart.",
    ),
    (
        "calibration",
        r"calibrat\w+",
        "Estimating the uncertain inputs from measurements.",
    ),
    (
        "prior, posterior",
        r"priors?|posteriors?",
        "What is known of an input before the observations are used, as the study file states it, "
        "and after.",
    ),
    (
        "discrepancy",
        r"discrepancy",
        "The simulator's own error: how it differs from reality even with the right inputs.",
    ),
    (
        "real system",
        r"real system",
        "Reality, as the study infers it: the simulator plus its discrepancy, with no measurement "
        "error.",
    ),
    (
        "R-hat, effective draws",
        r"R-hat|effective draws",
        "Two checks of the random sampling that finds a posterior. R-hat should be under 1.01, and "
        "there should be several hundred effective draws.",
    ),
    (
        "ABC",
        r"ABC",
        "Approximate Bayesian computation: calibration of a random simulator, by favouring the "
        "inputs whose runs come close to the observations. The tolerance says how close. SLGP-ABC "
        "learns how that depends on the inputs with a spatial logistic Gaussian process.",
    ),
    (
        "loss",
        r"expected loss",
        "What a decision costs, as the study's author has defined it, and in their unit. The "
        "expected loss is its mean over the uncertain inputs.",
    ),
    (
        "Bayes factor",
        r"Bayes factors?",
        "How many times better one explanation predicts the observations than another does.",
    ),
    (
        "implausibility",
        r"implausib\w+",
        "The worst miss of any observation, in sd of all the errors. Inputs with a large one are "
        "ruled out.",
    ),
    (
        "reliability index",
        r"reliability index",
        "The probability of failure as a number of sd of a normal distribution: 2 is about 1 in "
        "44, 3 is 1 in 740, and 4 is 1 in 32,000.",
    ),
    (
        "front, knee",
        r"front|knee",
        "The front is the set of designs that no other design found so far beats in every aim. "
        "Its knee is where it bends most. Its hypervolume is the size of the region of "
        "results that it beats, and grows as the front improves.",
    ),
)


def terms_in(text: str) -> list[tuple[str, str]]:
    """Return the terms that a text uses, each with its meaning."""
    return [
        (term, meaning)
        for term, pattern, meaning in _TERMS
        if re.search(rf"\b(?:{pattern})(?!\w)", text, re.IGNORECASE)
    ]
