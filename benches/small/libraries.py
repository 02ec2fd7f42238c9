"""Programs that reach NumPy through other libraries. Each imports its own, and returns the work."""

from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], Any]


def scipy_ode() -> Work:
    from scipy.integrate import solve_ivp

    def lorenz(_time: float, state: Any) -> list[float]:
        x, y, z = state
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    return lambda: solve_ivp(lorenz, (0, 60), [1.0, 1.0, 1.0], rtol=1e-6).y


def scipy_minimize() -> Work:
    from scipy.optimize import minimize

    def valley(x: Any) -> Any:
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    methods = "Nelder-Mead", "BFGS", "Powell"
    return lambda: [minimize(valley, np.full(6, 0.5), method=method).x for method in methods]


def scipy_fit() -> Work:
    from scipy.optimize import least_squares

    times = np.linspace(0, 4, 30)
    curves = 2.5 * np.exp(-1.3 * times) + np.random.default_rng(1).normal(0.5, 0.1, (50, 30))

    def misfit(guess: Any, curve: Any) -> Any:
        return guess[0] * np.exp(-guess[1] * times) + guess[2] - curve

    return lambda: [least_squares(misfit, np.ones(3), args=(curve,)).x for curve in curves]


def sklearn_mixture() -> Work:
    from sklearn.mixture import GaussianMixture

    points = np.random.default_rng(1).normal(size=(60, 2))
    model = GaussianMixture(
        3, tol=1e-9, max_iter=5000, n_init=2, init_params="random_from_data", random_state=1
    )
    return lambda: model.fit(points).means_


def awkward_small() -> Work:
    import awkward as ak

    lists = ak.Array([[1.0, 2.0, 3.0], [], [4.0, 5.0]])
    return lambda: [
        ak.sum(lists[lists > 1.5] * 2, axis=1).to_numpy() + ak.num(lists[1:])[1] for _ in range(40)
    ]


def pytensor_graph() -> Work:
    from runtimes.workloads import COLUMNS, pytensor_function

    function, rng = pytensor_function("cvm"), np.random.default_rng(1)
    x, weights = rng.random((2, COLUMNS)), rng.random(COLUMNS)
    return lambda: [function(x, weights) for _ in range(5000)][-1]


PROGRAMS = [scipy_ode, scipy_minimize, scipy_fit, sklearn_mixture, awkward_small, pytensor_graph]
