"""Prior-weighted logistic regression, whose output is a log-likelihood ratio."""

import numpy as np

from edgeverify.common.arrays import Bools, Doubles, Floats

_MAX_ITERATIONS = 50
_MAX_STEP = 2  # per standardized coefficient and iteration
_TOLERANCE = 1e-4
_MIN_TERM_STD = 1e-6


def fit_logistic_regression(
    terms: Floats, is_positive: Bools, row_weights: Doubles, prior: float, l2_penalty: float | Doubles
) -> Doubles:
    """Return one coefficient per term, fitted by damped Newton iterations.

    Args:
        terms: (rows, terms). Column 0 is the constant term. Any other column without variance gets coefficient 0.
        is_positive: (rows,) class labels.
        row_weights: (rows,) relative weights within each class.
        prior: Effective prior of the positive class, which selects the operating point that matters most.
        l2_penalty: On the standardized coefficients except the constant; a scalar or (terms,).
    """
    mean = terms.mean(axis=0, dtype=np.float64)
    std = terms.std(axis=0, dtype=np.float64)
    std[std < _MIN_TERM_STD] = np.inf
    design = (terms - mean) / std
    design[:, 0] = 1
    term_count = design.shape[1]
    positive_scale = prior / row_weights[is_positive].sum()
    negative_scale = (1 - prior) / row_weights[~is_positive].sum()
    row_weights = row_weights * np.where(is_positive, positive_scale, negative_scale)
    penalty = np.diag(l2_penalty * (np.arange(term_count) > 0))

    standardized = np.zeros(term_count)
    for _ in range(_MAX_ITERATIONS):
        posterior = 0.5 + 0.5 * np.tanh(0.5 * (design @ standardized))
        gradient = design.T @ (row_weights * (posterior - is_positive)) + penalty @ standardized
        hessian = (design.T * (row_weights * posterior * (1 - posterior))) @ design + penalty
        step = np.linalg.solve(hessian + 1e-12 * np.eye(term_count), gradient)
        standardized -= step / max(1, np.abs(step).max() / _MAX_STEP)
        if np.abs(step).max() < _TOLERANCE:
            break
    coefficients = standardized / std
    coefficients[0] = standardized[0] - coefficients @ mean - np.log(prior / (1 - prior))
    return np.asarray(coefficients)
