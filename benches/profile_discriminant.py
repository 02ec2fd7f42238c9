"""Cross-validated discriminant analysis, as first written and as changed after a profile.

docs/profiling.md walks through it. Run it with `before` or `after`.
"""

import sys
import time

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Labels = NDArray[np.int64]

ROWS, FEATURES, CLASSES, FOLDS = 30_000, 60, 4, 10


def make_data() -> tuple[Array, Labels, Labels]:
    rng = np.random.default_rng(1)
    y = rng.integers(CLASSES, size=ROWS)
    x = rng.normal(size=(ROWS, FEATURES)) + 0.2 * rng.normal(size=(CLASSES, FEATURES))[y]
    return x, y, np.arange(ROWS) % FOLDS


def discriminant(means: Array, covariance: Array) -> tuple[Array, Array]:
    u, s, vt = np.linalg.svd(covariance)
    weights = np.dot(means, np.dot(vt.T / s, u.T))
    return weights, -0.5 * (weights * means).sum(axis=1)


def before(x: Array, y: Labels, folds: Labels) -> int:
    correct = 0
    for fold in range(FOLDS):
        train, labels = x[folds != fold], y[folds != fold]
        means, covariance = np.empty((CLASSES, FEATURES)), np.zeros((FEATURES, FEATURES))
        for k in range(CLASSES):
            members = train[labels == k]
            means[k] = members.mean(axis=0)
            covariance += np.cov(members.T, bias=True) * len(members) / len(train)
        weights, offsets = discriminant(means, covariance)
        for row, label in zip(x[folds == fold], y[folds == fold], strict=True):
            correct += np.argmax(np.dot(weights, row) + offsets) == label
    return int(correct)


def after(x: Array, y: Labels, folds: Labels) -> int:
    counts, sums = np.empty((FOLDS, CLASSES, 1)), np.empty((FOLDS, CLASSES, FEATURES))
    squares = np.empty((FOLDS, FEATURES, FEATURES))
    for fold in range(FOLDS):
        test, members = x[folds == fold], np.eye(CLASSES)[y[folds == fold]].T
        members.sum(axis=1, keepdims=True, out=counts[fold])
        np.dot(members, test, out=sums[fold])
        np.dot(test.T, test, out=squares[fold])
    correct = 0
    for fold in range(FOLDS):
        count, total, square = (each.sum(axis=0) - each[fold] for each in (counts, sums, squares))
        means = total / count
        weights, offsets = discriminant(means, (square - np.dot(total.T, means)) / count.sum())
        scores = np.dot(x[folds == fold], weights.T)
        scores += offsets
        correct += int((scores.argmax(axis=1) == y[folds == fold]).sum())
    return correct


if __name__ == "__main__":
    versions = {"before": before, "after": after}
    if len(sys.argv) != 2 or sys.argv[1] not in versions:
        sys.exit(f"usage: {sys.argv[0]} before|after")
    data = make_data()
    start = time.perf_counter()
    correct = versions[sys.argv[1]](*data)
    print(f"{correct} of {ROWS} correct in {time.perf_counter() - start:.3f} s")
