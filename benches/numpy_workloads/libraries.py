"""Libraries built on NumPy, at everyday work. Each workload imports only the one that it uses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .expressions import Job, repeat


def _sales(rows: int) -> Any:
    import pandas as pd

    rng = np.random.default_rng(1)
    numbers = {name: rng.random(rows) for name in ("price", "cost", "weight", "discount")}
    keys = {"shop": rng.integers(1_000, size=rows), "units": rng.integers(1, 20, size=rows)}
    return pd.DataFrame(numbers | keys)


def pandas_filter() -> Job:
    sales = _sales(500_000)

    def step() -> float:
        kept = sales[(sales.price > sales.cost * 0.5) & (sales.units < 18)]
        profit = (kept.price * (1 - kept.discount) - kept.cost) * kept.units
        return float(kept.assign(profit=profit).profit.sum())

    return repeat(10, step)


def pandas_join() -> Job:
    sales = _sales(300_000)

    def step() -> float:
        shops = sales.groupby("shop").agg(usual=("price", "mean"), spread=("price", "std"))
        joined = sales.merge(shops, on="shop")
        return float(((joined.price - joined.usual) / joined.spread).abs().mean())

    return repeat(6, step)


def scipy_convolve() -> Job:
    from scipy.signal import fftconvolve

    rng = np.random.default_rng(1)
    image, kernel = rng.random((700, 700)), rng.random((21, 21))
    return repeat(8, lambda: fftconvolve(image, kernel, mode="same").mean())


def scipy_sparse() -> Job:
    """Assemble a Laplacian, and the operator of a time step from it."""
    from scipy import sparse

    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(300, 300))

    def step() -> float:
        laplacian = sparse.kronsum(line, line, format="csr")
        return float(abs(laplacian + 0.5 * (laplacian @ laplacian)).sum())

    return repeat(5, step)


def sklearn_discriminant() -> Job:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import cross_val_score

    rng = np.random.default_rng(1)
    labels = rng.integers(3, size=20_000)
    features = rng.normal(size=(20_000, 40)) + 0.1 * labels[:, None]
    model = LinearDiscriminantAnalysis()
    return repeat(1, lambda: cross_val_score(model, features, labels, cv=4).mean())


def sklearn_pipeline() -> Job:
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rng = np.random.default_rng(1)
    features = rng.normal(size=(30_000, 40)) @ rng.normal(size=(40, 40))
    target = features @ rng.normal(size=40)
    model = make_pipeline(StandardScaler(), PCA(20), Ridge())
    return repeat(5, lambda: model.fit(features, target).score(features, target))


def awkward_jagged() -> Job:
    """Select particles in 100,000 collisions, and sum their energies."""
    import awkward as ak

    rng = np.random.default_rng(1)
    counts = rng.poisson(5, 100_000)
    x, y, z = (ak.unflatten(rng.normal(size=counts.sum()), counts) for _ in range(3))

    def step() -> float:
        energy = np.sqrt(x**2 + y**2 + z**2)
        return float(ak.mean(ak.sum(energy[abs(z) < 0.9 * energy], axis=1)))

    return repeat(6, step)


ALL: dict[str, Callable[[], Job]] = {
    "pandas-filter": pandas_filter,
    "pandas-join": pandas_join,
    "scipy-convolve": scipy_convolve,
    "scipy-sparse": scipy_sparse,
    "sklearn-discriminant": sklearn_discriminant,
    "sklearn-pipeline": sklearn_pipeline,
    "awkward-jagged": awkward_jagged,
}
