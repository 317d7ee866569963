"""What Chromium finds in the Prefect UI after a study."""

import shutil

import pytest

from uqflow.flows import run_study
from uqflow.tasks.server import await_records

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
HOSTILE = "<script>document.title='hit'</script><img src=x onerror=alert(1)> [a](b) **c**"


@pytest.fixture
def page(server):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        opened = browser.new_page(base_url=server.removesuffix("/api"))
        opened.set_default_timeout(120_000)
        opened.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda r: r.abort())
        yield opened
        browser.close()


@pytest.fixture
def finished(site, api):
    fail = f"if x > 0.9: raise ValueError({HOSTILE!r})"
    site.write(12, fail, validation={}, emulator={}, uncertainty={}, sensitivity={})
    state = run_study(site.path, return_state=True)
    await_records()
    return state.state_details.flow_run_id


@pytest.mark.browser
def test_the_ui_shows_the_graph_a_plot_and_a_solvers_words_as_text(finished, page):
    with page.expect_response(lambda response: "/graph-v2" in response.url) as answer:
        page.goto(f"/runs/flow-run/{finished}")
    nodes = {node["label"]: node for _, node in answer.value.json()["nodes"]}
    assert {edge["id"] for edge in nodes["sensitivity"]["parents"]} == {nodes["emulate"]["id"]}
    assert page.locator("canvas").first.bounding_box()["height"] > 100

    def open_artifact(stage):
        page.goto(f"/artifacts/artifact/{nodes[stage]['artifacts'][-1]['id']}")

    open_artifact("report")
    page.get_by_text("2 failed and are left out").first.wait_for()
    link = page.get_by_role("link", name="Validation", exact=True)
    page.goto(link.evaluate("link => link.href"))
    plot = page.locator("img[src^='data:image/svg']").first
    page.wait_for_function("image => image.naturalWidth > 300", arg=plot.element_handle())

    open_artifact("simulate")
    page.get_by_role("cell", name=HOSTILE).first.wait_for()
    assert page.locator("img[src='x']").count() == 0
    assert page.title() != "hit"
