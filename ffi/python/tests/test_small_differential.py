"""A short cut gives what NumPy gives, to the last bit, flag and warning.

SMALL_CASES sets how many calls of each family are tried.
"""

import os

import ndalloc
import numpy as np
import pytest
from ndalloc._native import short_cuts_taken

if np.lib.NumpyVersion(np.__version__) < "2.0.0":
    pytest.skip("NumPy 1 is left alone", allow_module_level=True)

from small_cases import FAMILIES, Maker, observe

CASES = int(os.environ.get("SMALL_CASES", "400"))
BATCH = 100


def run(family, seeds, is_plain):
    """For each seed: what the call gave, and how many short cuts it took."""
    results = []
    for seed in seeds:
        taken = []

        def counting(call, taken=taken):
            before = short_cuts_taken()
            try:
                return call()
            finally:
                taken.append(short_cuts_taken() - before)

        errors = ["warn", "warn", "raise", "ignore"][seed % 4]
        seen = observe(family(Maker(seed, is_plain)), errors, counting)
        results.append((seen, taken[0]))
    return results


def compare(family, count, is_plain):
    """Return the seeds of the calls that took no short cut."""
    declined = []
    try:
        for first in range(0, count, BATCH):
            seeds = range(first, first + BATCH)
            ndalloc.install(small_arrays=False)
            stock = run(family, seeds, is_plain)
            ndalloc.install()
            # The first call of a kind only learns which loop NumPy uses.
            first_time, ours = run(family, seeds, is_plain), run(family, seeds, is_plain)
            assert [seen for seen, _ in first_time] == [seen for seen, _ in ours]
            for seed, (expected, none), (seen, taken) in zip(seeds, stock, ours, strict=True):
                assert none == 0
                assert seen == expected, (seed, family(Maker(seed, is_plain)))
                declined += [seed] * (taken == 0)
    finally:
        ndalloc.uninstall()
    return declined


@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_calls_take_a_short_cut_and_give_numpys_result(family):
    declined = compare(family, BATCH, is_plain=True)
    assert [family(Maker(seed, True)) for seed in declined[:3]] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_awkward_calls_give_numpys_result(family):
    declined = compare(family, CASES, is_plain=False)
    assert len(declined) < 0.8 * CASES
