import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from aotc import Options
from aotc.api.report import write_report
from aotc.compiler.pipeline import build
from tests.support.graphs import Network
from tests.support.tools import require

HOSTILE_NAME = "</title></svg><script>document.title = 'owned'</script> \" {{ 7 * 7 }} é " + "long" * 40
LAYERS = 200


@pytest.fixture(scope="module")
def built():
    net = Network(np.random.default_rng(0))
    x = net.input((1, 4, 4, 4))
    for _ in range(LAYERS):
        x = net.conv(x, 4, (1, 1), strides=(1, 1), padding="same", gain=1, activation="none")
    graph = net.finish(x)
    first = replace(graph.nodes[0], origins=(HOSTILE_NAME,))
    source = replace(graph.inputs[0], name=HOSTILE_NAME)
    graph = replace(graph, inputs=(source,), nodes=(replace(first, inputs=(source, first.inputs[1])), *graph.nodes[1:]))
    return build(graph, Options(target="host", optimize="speed"))


def test_the_page_in_a_browser(built, tmp_path):
    require("chromium")
    write_report(built, tmp_path / "report.html", verdict=HOSTILE_NAME)
    requests = []
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())

        assert len(requests) == 1
        assert page.locator("script").count() == 0 and page.locator("pre").text_content() == HOSTILE_NAME
        assert page.locator("tr").count() == LAYERS + 1
        assert f"{built.program.plan.live_bytes:,} live bytes" in page.locator(".peak").inner_text()

        page.locator("#arena path").first.hover()
        assert page.locator("#arena path:hover title").text_content().startswith(HOSTILE_NAME)

        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            cycles = page.locator("td").nth(3).bounding_box()
            assert cycles["x"] + cycles["width"] <= width
            assert page.locator("#arena path").nth(100).bounding_box()["width"] >= 5
