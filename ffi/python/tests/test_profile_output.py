"""A profile as a table, in a notebook, as a page in a real browser, and as pprof."""

import linecache
import os
import re
import shutil
import time

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, output, write
from selenium import webdriver
from selenium.webdriver.common.by import By
from support import MIB

MARKUP = (
    "<img src=x onerror=\"document.title='ran'\"></td></table><script>document.title='ran'</script>"
)
FILE = "<b>&amp;{{ 7 * 7 }}\"'><i>\x1b[2J\udcff.py"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    script = tmp_path_factory.mktemp("profiled") / FILE
    source = f"""\
        for _ in range(40): np.ones({MIB}, "u1")  # {MARKUP}
        kept = np.ones(8 * {MIB}, "u1")
        for _ in range(3000): np.empty(2)  # \x1b[31m
        """
    code = compile(write(script, source).read_text(), str(script), "exec")
    with ndalloc.profile() as p:
        exec(code, names := {"np": np})
        np.ones(20 * MIB, "u1")
        time.sleep(0.1)
    # What is shown must be the source that ran.
    del names
    script.unlink()
    linecache.clearcache()
    return p


def test_the_table_has_figures_source_and_advice_and_no_control_characters(recorded):
    text = str(recorded)
    summary, _, header, _, first, *_ = text.splitlines()
    assert re.fullmatch(
        r"3,[01]\d\d arrays and 68.0 MiB in .* s; 28.0 MiB held at the peak, 8.0 MiB at the end",
        summary,
    )
    assert re.split(r"\s\s+", header) == [
        "line",
        "arrays",
        "allocated",
        "at peak",
        "at end",
        "temporary",
        "tiny",
        "source",
    ]
    assert re.search(
        r"\\x1b\[2J\\udcff.py:1 +\d+ +40.0 MiB +- +- +40.0 MiB .* for _ in range", first
    )
    assert ".py:1: 40.0 MiB of short-lived temporaries: " in text
    assert ".py:3: 3,000 tiny arrays" in text
    assert text.replace("\n", "").isprintable()
    assert (
        str(recorded.top(1, "held_bytes"))
        .splitlines()[2]
        .endswith('kept = np.ones(8 * 1048576, "u1")')
    )


def test_a_line_that_leads_in_another_column_is_printed_whatever_its_bytes():
    source = "np.empty(10_000)\n" * 30 + "leak = np.empty(200)"
    with ndalloc.profile() as p:
        exec(compile(source, "many.py", "exec"), _names := {"np": np})
    assert "(11 of 31 lines)" in str(p) and "many.py:31" in str(p)


def test_a_profile_of_nothing_says_so(tmp_path):
    with ndalloc.profile() as p:
        pass
    p.save(tmp_path / "empty.HTML")
    assert str(p) == "No NumPy arrays were made."
    assert str(p) in (tmp_path / "empty.HTML").read_text()


def test_an_unknown_kind_of_file_is_refused_and_left_as_it_was(recorded, tmp_path):
    path = write(tmp_path / "script.py", "precious")
    with pytest.raises(ValueError, match=r"must end in \.html .* \.pb\.gz"):
        recorded.save(path)
    assert path.read_text() == "precious"


def test_a_notebook_gets_html_that_names_the_cell(tmp_path):
    session = """if True:
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("import numpy as np, ndalloc", store_history=True)
        shell.run_cell("with ndalloc.profile() as p:\\n  a = np.ones(1000) < 2", store_history=True)
        p = shell.user_ns["p"]
        for shown in p, p.top(3):
            html = shell.display_formatter.format(shown)[0]["text/html"]
            print("In[2]:2" in html, "a = np.ones(1000) &lt; 2" in html, "<svg" in html)
        print(shell.display_formatter.format(p.top(3))[0]["text/plain"] == str(p.top(3)))
        del type(shell.compile).format_code_name  # as in IPython 7
        print("<ipython-input-2-" in str(p))
    """
    printed = output(*PYTHON, "-c", session, IPYTHONDIR=str(tmp_path))
    assert printed.splitlines() == ["True True True", "True True False", "True", "True"]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "this needs chromium and chromedriver on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,900"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def page(browser, recorded, tmp_path):
    recorded.save(tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)


def test_the_page_draws_three_areas_and_needs_nothing_else(page, browser):
    assert [each.text for each in page("figcaption span")] == [
        "cached",
        "live",
        "rest of the process",
    ]
    areas = page("svg polygon")
    assert [area.value_of_css_property("fill") for area in areas] == [
        key.value_of_css_property("background-color").replace("rgba", "rgb").replace(", 1)", ")")
        for key in page("figcaption i")
    ]
    cached, live, rest = (area.rect["height"] for area in areas)
    assert cached >= live > rest > 0 and areas[0].rect["width"] > 800
    assert not page("[src], [href]")
    assert browser.get_log("browser") == []


def test_the_page_keeps_file_names_and_source_as_text(page, browser):
    assert page("td code")[0].text.endswith(MARKUP)
    assert "<b>&amp;{{ 7 * 7 }}\"'><i>\\x1b[2J\\udcff.py:1" in page(".place")[0].text
    assert page(".place")[0].get_attribute("title").endswith("\"'><i>\\x1b[2J\\udcff.py")
    assert browser.title.startswith("NumPy memory") and not page("img, b, td i, td script")


def test_the_page_sorts_by_the_column_that_is_clicked(page):
    buttons = {button.text: button for button in page("th button")}
    for column, first in ("at end", "kept = "), ("tiny", "for _ in range(3000)"):
        buttons[column].click()
        assert page("td code")[0].text.startswith(first)
    assert "batch the calls" in page(".advice")[0].text


@pytest.mark.parametrize(
    ("column", "amount", "number"),
    [("alloc_space", 40 * MIB, 1), ("inuse_space", 8 * MIB, 2), ("tiny_objects", 3000, 3)],
)
def test_pprof_reads_the_lines(recorded, tmp_path, column, amount, number):
    recorded.save(tmp_path / "out.pb.gz")
    flags = "-top", "-lines", "-symbolize=none", "-unit=B", f"-sample_index={column}"
    rows = output("go", "tool", "pprof", *flags, tmp_path / "out.pb.gz").partition("cum%\n")[2]
    first = rows.splitlines()[0]
    assert int(first.split()[0].rstrip("B")) == pytest.approx(amount, rel=1e-3)
    assert "[module]" in first and first.endswith(f".py:{number}")
