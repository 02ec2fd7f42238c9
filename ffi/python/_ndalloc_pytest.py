"""The marker `memory_budget`.

pytest loads this in every run, so it stands outside the package, and imports that only for a test
that has the marker.
"""

from __future__ import annotations

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "memory_budget(limit): fail if the test holds more memory than that, such as '24MiB'",
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    marker = item.get_closest_marker("memory_budget")
    # A plugin may run the same test again.
    if marker is None or "runtest" in vars(item):
        return
    import ndalloc

    limit, run = ndalloc.budget(*marker.args, **marker.kwargs).limit, item.runtest
    if limit is None:
        pytest.fail("memory_budget needs a size, such as '24MiB'", pytrace=False)

    def runtest() -> None:
        # The test runs to its end, so that the profile sees the peak and no `except` can hide it.
        with ndalloc.profile() as profile, ndalloc.budget() as used:
            run()
        if used.peak_bytes > limit:
            peak, budget = (f"{size / 2**20:.1f} MiB" for size in (used.peak_bytes, limit))
            lines = profile.top(5, by="process_bytes")
            pytest.fail(f"it held {peak}, over its budget of {budget}\n\n{lines}", pytrace=False)

    vars(item)["runtest"] = runtest
