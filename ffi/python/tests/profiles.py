"""Reading a profile in a test."""

import re
import sys
import sysconfig

import pytest
from commands import NDALLOC, outcome
from support import MIB

# Without a GIL, a profile does not see the requests for Python's objects.
SEES_OBJECTS = not sysconfig.get_config_var("Py_GIL_DISABLED")
with_objects = pytest.mark.skipif(not SEES_OBJECTS, reason="objects are estimated")
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs what /proc tells")


def line(profile, text, by="allocated_bytes"):
    """The one line of the profile whose source has this text."""
    (found,) = (each for each in profile.top(None, by) if text in each.source)
    return found


def held(profile, text):
    """The MiB that lines with this text held at the peak, and how many of those are estimated."""
    lines = [each for each in profile.top(None, "process_bytes") if text in each.source]
    return (
        sum(each.process_bytes for each in lines) / MIB,
        sum(each.estimated_bytes for each in lines) / MIB,
    )


def about(*mebibytes):
    """Within a tenth of the largest."""
    expected = mebibytes if len(mebibytes) > 1 else mebibytes[0]
    return pytest.approx(expected, abs=max(mebibytes) / 10)


def report(*arguments, **options):
    """What `ndalloc profile` prints on standard error, for a program that must succeed."""
    status, _, errors = outcome(NDALLOC, "profile", *arguments, **options)
    assert status == 0, errors
    return errors


def printed_memory(printed):
    """From a printed table, the MiB that each line held at the peak, by its source."""
    figure = r"(?:-|[\d,]+|~?[\d.]+ \w*B)"
    rows = re.findall(rf"^\S+:\d+ +~?([\d.]+) MiB(?:  +{figure}(?=  |$))* *(.*)", printed, re.M)
    return {source: float(amount) for amount, source in rows}


def array_lines(profile):
    return profile.top(None, "allocated_bytes")
