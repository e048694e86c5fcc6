"""The report, as a file and in a browser."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest

import bayesfit as bf

HOSTILE = "<script>document.title='run'</script>$x^$"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# The report allows no scripts, so a page of the test's own measures it in a frame.
PROBE = """<iframe src="fit.html" style="width: {width}px; height: 600px"></iframe><script>
onload = () => {{
  const page = frames[0].document, root = page.documentElement;
  document.body.textContent = JSON.stringify({{
    overflow: root.scrollWidth - root.clientWidth,
    scripts: page.scripts.length,
    pictures: [...page.images].map(image => image.naturalWidth),
    formulas: [...page.querySelectorAll("math")].map(each => each.getBoundingClientRect().width),
    text: page.body.innerText,
  }});
}};
</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("private_folder"), np.random.default_rng(0)
    frame = pd.DataFrame({HOSTILE: rng.normal(size=30), "y": rng.normal(size=30)})
    frame.loc[0, "y"], frame.loc[1, "y"] = np.nan, 0.123456789
    frame.to_csv(folder / "data.csv", index=False)
    bf.fit(f"y ~ `{HOSTILE}`", folder / "data.csv", seed=77).report(folder / "fit.html")
    return folder / "fit.html"


def test_the_page_has_its_parts_in_order(report):
    page = report.read_text(encoding="utf-8")
    parts = ["rows_dropped", "sigma ~ HalfNormal", "estimate ± se", "<img", "<math", "Seed 77"]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    for title in ("Fitted curve", "Posterior predictive check", "Residuals", "Traces"):
        assert f"<h3>{title}" in page
    assert page.count("<img") == page.count("<figcaption>")


def test_the_page_holds_no_address_path_or_data(report):
    page = re.sub(r'src="data:[^"]*"', "", report.read_text(encoding="utf-8"))
    for secret in ("src=", "href=", "url(", "<script", "private_folder", "data.csv", "0.1234567"):
        assert secret not in page


def test_a_fit_without_an_answer_still_gets_a_report(tmp_path):
    bf.fit("y ~ 1", {"y": [1.0]}, methods="mle").report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert '<td class="alarm">no maximum' in page
    assert '<p class="finding alarm"><b>unbounded' in page


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the path")
@pytest.mark.parametrize("width", [360, 1200])
def test_a_browser_shows_it_whole_with_names_as_text(report, width, tmp_path):
    probe = report.with_name("probe.html")
    probe.write_text(PROBE.format(width=width))
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), *as_root, f"--user-data-dir={tmp_path}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["overflow"] == 0
    assert seen["scripts"] == 0
    assert min(seen["pictures"]) > 0
    assert min(seen["formulas"]) > 0
    assert HOSTILE in seen["text"]
