import itertools
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import misspec
from examples import normal, normal_sample, run
from misspec import plots

HOSTILE = "<img src=x onerror=document.title='run'> $x^$"
LONG = "a method with a very long name that goes on and on, number"


def answer(shift):
    return lambda y: {"mu": (y.mean() + shift, y.mean() + shift - 0.4, y.mean() + shift + 0.4)}


def crowded_study():
    methods = {f"{LONG} {i}" if i % 2 else f"Байесовский метод {i}": answer(i / 30) for i in range(10)}
    return run(
        normal_sample, methods, 30, scenarios={"n": [5, 10, 20, 40, 80, 160], "mu": np.arange(10) / 10}
    )


@pytest.fixture(scope="module")
def crowded():
    return crowded_study()


@pytest.fixture(scope="module")
def hostile():
    def generate(rng, site):
        return normal_sample(rng)

    return run(generate, {HOSTILE: normal, "plain": answer(0)}, scenarios={"site": [HOSTILE]}, title=HOSTILE)


def assert_labels_fit(figure):
    """No label leaves the page, and no two of the titles, axis labels and key overlap."""
    figure.draw_without_rendering()
    page = figure.bbox.padded(1)
    texts = [text for axis in figure.axes for text in (axis.title, axis.xaxis.label, axis.yaxis.label)]
    texts += [*figure.texts, *(text for key in figure.legends for text in key.findobj(Text))]
    texts += [text for axis in figure.axes if axis.yaxis_inverted() for text in axis.get_yticklabels()]
    boxes = [
        (text.get_text(), text.get_window_extent())
        for text in texts
        if text.get_text() and text.get_visible()
    ]
    assert [name for name, box in boxes if not (page.contains(*box.min) and page.contains(*box.max))] == []
    assert [
        (a, b)
        for (a, first), (b, second) in itertools.combinations(boxes, 2)
        if first.padded(-1).overlaps(second)
    ] == []


FIGURES = [
    plots.lollipop,
    plots.zip_plot,
    plots.heat_map,
    plots.overview,
    plots.posteriors,
    lambda result: plots.against(result, result.scenario_names[-1]),
]


@pytest.mark.parametrize("draw", FIGURES)
def test_labels_fit_with_one_scenario_or_sixty(draw, hostile, crowded):
    for result in (hostile, crowded):
        assert_labels_fit(draw(result))


def test_a_method_keeps_its_colour(crowded):
    def colours(figure):
        return {
            handle.get_label(): handle.get_color()
            for handle in figure.legends[0].legend_handles
            if "truth" not in handle.get_label()
        }

    assert colours(plots.against(crowded, "n", mu=0)) == colours(plots.posteriors(crowded, n=5, mu=0))
    assert len(set(colours(plots.against(crowded, "n", mu=0)).values())) == 10


@pytest.mark.slow
def test_a_report_opens_with_computed_findings_and_stays_small(crowded, tmp_path):
    page = crowded.report(tmp_path / "report.html").read_text()
    lowest = crowded.performance("coverage").query("method == @crowded.methods[-1]")["value"].min()
    assert (
        page.index(f"down to {lowest:.1%}")
        < page.index(">Performance</h2>")
        < page.index(">Design</h2>")
        < page.index(">Diagnostics</h2>")
        < page.index("Seed and versions")
    )
    assert len(page) < 4e6


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) and not os.environ.get(
        "CI"
    ):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.mark.parametrize("kind", ["study", "fit", "correction"])
def test_a_report_loads_offline_fits_a_phone_and_shows_markup_as_text(kind, hostile, browser, tmp_path):
    if kind == "fit":
        data = misspec.example().assign(arm=lambda table: np.where(table["sex"] == 1, HOSTILE, "対照群"))
        hostile = misspec.fit(data, "time", "status", covariates="arm", family="weibull", progress=False)
    elif kind == "correction":
        hostile = misspec.correct(pd.DataFrame({"id": [HOSTILE], "beta": [0.25], "se": [0.1]}))
    page, requests = browser.new_context(offline=True, viewport={"width": 360, "height": 740}).new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(hostile.report(tmp_path / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert HOSTILE in page.inner_text("body")
    assert page.title() != "run"
    assert page.evaluate(
        "document.images.length > 1 && [...document.images].every(image => image.naturalWidth && image.alt)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
