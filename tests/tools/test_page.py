"""The HTML page, driven in Chromium. Each test leaves a screenshot in target/tools."""

import json
import re

import pytest
from conftest import TOOL, TRACES, run
from playwright.sync_api import expect, sync_playwright

HOSTILE = '/mnt/<script>document.title="run"<'
FLAGS = ["--no-sandbox", "--disable-quic", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium", args=FLAGS)


@pytest.fixture
def show(browser, tmp_path, request):
    """Opens the page that a command writes. It may raise no error and ask for nothing else."""
    page, path, trouble = browser.new_page(), tmp_path / "page.html", []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda it: it.url == path.as_uri() or trouble.append(it.url))

    def show(*command, width=1280):
        run(TOOL, *(command or ["report", "--cache", TRACES[0]]), "--html", path)
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield show
    page.screenshot(path=TRACES[0].parent / f"{request.node.name}.png", full_page=True)
    assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")
    assert trouble == []
    page.close()


def column(page, table, title):
    """The texts of a column of a table that follows the filters."""
    table = page.get_by_role("table", name=table, exact=True)
    index = table.locator("th").all_inner_texts().index(title)
    return table.locator(f"td:nth-child({index + 1})").all_text_contents()


def calls(page, table):
    cells = column(page, table, "calls")
    return sum(int(cell.replace(",", "")) for cell in cells if cell != "-")


def report(*options):
    return json.loads(run(TOOL, "report", "--json", *options, TRACES[0]).stdout)


def reported_calls(*options):
    return sum(row["calls"] for row in report(*options)["processes"])


def chart(page, title):
    return page.get_by_role("img", name=title, exact=True).first


def ticks(page, title):
    return chart(page, title).locator("text[text-anchor=middle]").all_text_contents()


def window(page):
    """The arguments that select the time that the page is zoomed to."""
    first, last = page.evaluate("[profilers[0].scene().from, profilers[0].scene().to]")
    return ["--from", f"{first}ns", "--to", f"{last}ns"]


def drawings(page):
    return page.locator(".profiler svg, .profiler table, .flame").evaluate_all(
        "all => Object.fromEntries(all.map(it => [it.ariaLabel ?? 'flame', it.outerHTML]))"
    )


def test_it_agrees_with_the_report_and_keeps_names_text(show):
    page = show()
    assert page.title().startswith("iotracer: ") and HOSTILE in column(page, "Files", "file")
    assert calls(page, "Files") == calls(page, "Processes") == reported_calls()
    for title in ["Throughput", "Latency", "Waits", "VFS: place in the file", "Miss ratio"]:
        assert chart(page, title).locator("path:not(.grid)").first.bounding_box()["width"] > 0
    for label in page.locator("svg text").all_text_contents():
        number = float(re.match(r"[\d.,]+", label).group().replace(",", ""))
        assert number == round(number, 1) or number % 0.25 == 0, label
    expect(page.get_by_text("not plain LRU")).to_be_visible()
    page.locator("summary", has_text="The whole recording").click()
    expect(page.get_by_role("heading", name="Inside the average sync")).to_be_visible()


def test_dragging_zooms_every_chart_and_table(show):
    page = show()
    before, box = drawings(page), chart(page, "Throughput")
    box.scroll_into_view_if_needed()
    y, width = (box.bounding_box()[side] for side in ("y", "width"))
    # The workload has pauses, so this is around a call.
    calls_x = sorted(it.bounding_box()["x"] for it in page.locator("circle.call").all())
    middle = calls_x[len(calls_x) // 2]
    page.mouse.move(middle - 0.03 * width, y + 30)
    page.mouse.down()
    page.mouse.move(middle + 0.03 * width, y + 40, steps=3)
    page.mouse.up()

    assert 0 < calls(page, "Files") == reported_calls(*window(page)) < reported_calls()
    after = drawings(page)
    assert [name for name in after if after[name] == before.get(name)] == ["Miss ratio"]
    assert ticks(page, "Throughput") == ticks(page, "Latency") == ticks(page, "Waits")


def test_a_click_filters_by_file_or_process_and_a_chip_undoes_it(show):
    page = show()
    page.get_by_role("button", name=HOSTILE, exact=True).click()
    assert column(page, "Files", "file") == [HOSTILE] and calls(page, "Processes") == 18
    page.locator(".chip").click()

    sqlite = next(row for row in report()["processes"] if row["comm"] == "sqlite3")
    page.get_by_role("button", name=f"sqlite3 {sqlite['pid']}").click()
    assert calls(page, "Files") == sqlite["calls"]
    assert "/mnt/table" not in column(page, "Files", "file")
    assert set(column(page, "Slow calls", "by")) == {f"sqlite3 {sqlite['pid']}"}


def test_a_title_sorts(show):
    page = show()
    title = page.get_by_role("table", name="Files").get_by_role("button", name="VFS written")
    assert column(page, "Files", "file")[0] == "/mnt/table"
    title.click()
    assert column(page, "Files", "file")[0] == "/mnt/shop.db-journal"
    title.click()
    assert column(page, "Files", "file")[-1] == "/mnt/shop.db-journal"


def test_a_slow_call_opens_as_a_waterfall(show):
    page = show()
    page.get_by_role("button", name="/mnt/shop.db-journal", exact=True).click()
    page.get_by_role("button", name="fdatasync", exact=True).first.click()
    waterfall = page.locator(".waterfall")
    expect(waterfall).to_be_in_viewport()
    labels = waterfall.locator("td:first-child").all_text_contents()
    assert labels[:2] == ["sqlite3_step", "fdatasync"]
    assert any(" write of " in label for label in labels) and any(" in " in it for it in labels)
    whole, bio = (waterfall.locator(f".bar.{it}").first.bounding_box() for it in ("whole", "bio"))
    assert whole["x"] < bio["x"] and bio["width"] < whole["width"]

    page.locator("circle.call").last.click(force=True)
    expect(page.locator("[data-key^=call][aria-pressed=true]")).to_have_count(1)


def test_the_flame_graph_zooms_and_weighs(show):
    page = show()
    flame = page.locator(".flame")
    frame = flame.get_by_role("button", name="sqlite3_step").first
    page.locator(".choices").get_by_role("button", name="calls").click()
    all_calls = f"{sum(row['calls'] for row in report()['stacks']):,}"
    assert flame.locator("button").first.get_attribute("title") == f"all: {all_calls}, 100%"
    assert frame.bounding_box()["width"] < 0.99 * flame.bounding_box()["width"]
    frame.click()
    assert frame.bounding_box()["width"] == flame.bounding_box()["width"]


def test_it_works_by_keyboard(show):
    page = show()

    def tab_to(key):
        for _ in range(1000):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.dataset.key ?? ''").startswith(key):
                return
        pytest.fail(f"Tab does not reach {key}")

    tab_to("throughput")
    windows = [window(page)]
    for key in ["+", "ArrowLeft", "ArrowRight", "-"]:
        page.keyboard.press(key)
        windows.append(window(page))
    assert windows[0] == windows[4] != windows[1] != windows[2] != windows[3]
    tab_to("call ")
    page.keyboard.press("Enter")
    expect(page.locator(".waterfall")).to_be_visible()
    tab_to("file ")
    page.keyboard.press("Space")
    assert len(column(page, "Files", "file")) == 1
    page.keyboard.press("Escape")
    assert calls(page, "Files") == reported_calls() and page.locator(".waterfall").count() == 0


def test_dark_mode_on_a_narrow_screen(show):
    page = show(width=600)
    text = "getComputedStyle(document.querySelector('svg text')).fill"
    assert page.evaluate(text) == "rgb(0, 0, 0)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(text) == "rgb(255, 255, 255)"


def test_two_runs_stand_side_by_side_on_one_scale(show):
    page = show("diff", *TRACES, width=1500)
    old, new = page.get_by_role("img", name="Throughput").all()
    assert old.bounding_box()["x"] + old.bounding_box()["width"] < new.bounding_box()["x"]
    scales = [it.locator("text[text-anchor=end]").all_text_contents() for it in (old, new)]
    assert scales[0] == scales[1]
    new.press("+")
    assert (
        page.locator(".profiler").nth(1).locator(".chip").count() == page.locator(".chip").count()
    )
    assert page.locator(".chip").count() == 1


@pytest.mark.parametrize("writes", [1, 300])
def test_the_labels_of_an_axis_differ(show, tmp_path, writes):
    lines = (f"61633.{n:03};W;{(1 << 40) + n * 4096};4096;VFS;app;7\n" for n in range(writes))
    (tmp_path / "log").write_text("".join(lines))
    charts = show("report", tmp_path / "log").get_by_role("img").all()
    assert len(charts) == 2
    for labels in (it.locator(f"[text-anchor={at}]") for it in charts for at in ("middle", "end")):
        assert len(set(labels.all_text_contents())) == labels.count() >= 2
