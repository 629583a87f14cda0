"""The report, as Chromium lays it out."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver

import ckptdb

HOSTILE = "<img src=x onerror=alert(1)>"
BOXES = """
    const box = node => node.getBoundingClientRect().toJSON();
    return [...document.querySelectorAll("figure")].map(figure => ({
        title: figure.querySelector("figcaption").textContent,
        box: box(figure),
        points: [...figure.querySelectorAll("circle, rect")].map(box),
        tags: [...figure.querySelectorAll(".tag")].map(tag => ({
            name: tag.querySelector("title").textContent,
            stroke: getComputedStyle(tag.querySelector("line")).stroke,
            line: box(tag.querySelector("line")),
            label: box(tag.querySelector("text")),
        })),
    }));
"""


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # No name resolves, so the browser reaches nothing.
    for flag in (
        "headless",
        "no-sandbox",
        "no-proxy-server",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def middle(box):
    return (box["left"] + box["right"]) / 2


def overlap(a, b):
    return all(
        a[low] < b[high] - 1 and b[low] < a[high] - 1
        for low, high in [("left", "right"), ("top", "bottom")]
    )


@pytest.mark.parametrize("width", [1200, 500])
def test_each_tag_is_marked_at_its_snapshot(browser, tmp_path, width):
    tags = {0: "base", 6: "best", 7: HOSTILE, 9: "release"}
    store = ckptdb.open(tmp_path / "run", "a")
    for at in range(10):
        state = {"model": {"w": np.full(100, at, np.float32)}}
        store.save(state, step=100 * at, properties={"loss": 1 / (at + 1)}, tag=tags.get(at))
    subprocess.run(
        [Path(sys.executable).with_name("ckptdb"), "report", store.path], cwd=tmp_path, check=True
    )
    browser.set_window_size(width, 900)
    browser.get((tmp_path / "report.html").as_uri())
    browser.save_screenshot(tmp_path / "report.png")

    figures = browser.execute_script(BOXES)
    assert [figure["title"] for figure in figures][:2] == ["loss", "Written by its commit"]
    for figure in figures:
        assert [tag["name"] for tag in figure["tags"]] == list(tags.values())
        for at, tag in zip(tags, figure["tags"], strict=True):
            assert middle(tag["line"]) == pytest.approx(middle(figure["points"][at]), abs=1)
            assert tag["stroke"] != "none"
            assert (
                figure["box"]["left"]
                <= tag["label"]["left"]
                < tag["label"]["right"]
                <= figure["box"]["right"]
            )
            assert [other for other in figure["tags"] if overlap(tag["label"], other["label"])] == [
                tag
            ]
    assert browser.execute_script("return document.querySelectorAll('img, script').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []
