"""Reading a profile in a test."""

import re
import sysconfig

import pytest
from support import MIB

# Without a GIL, a profile does not see the requests for Python's objects.
SEES_OBJECTS = not sysconfig.get_config_var("Py_GIL_DISABLED")
with_objects = pytest.mark.skipif(not SEES_OBJECTS, reason="objects are estimated")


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


def printed_memory(printed):
    """From a printed table of the process, the MiB of each line, by its source."""
    rows = re.findall(r"^ *([\d.]+) MiB +\d+% +(?:-|\S+ \w+) +\S+:\d+ +(.*)", printed, re.M)
    return {source: float(amount) for amount, source in rows}
