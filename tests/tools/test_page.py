"""The HTML report, in headless Chromium."""

import html
import json
import re

from conftest import TOOL, TRACES, run

CHROMIUM = [
    "chromium",
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--dump-dom",
]

# Uses the page as a reader would, and leaves what it saw in the title.
PROBE = """<script>
const column = (index) => [...document.querySelector(".sortable").tBodies[0].rows]
  .map((row) => row.cells[index].textContent);
const titles = document.querySelector(".sortable").tHead.rows[0].cells;
const seen = { title: document.title, paths: column(8) };
titles[1].click();
seen.descending = column(8);
titles[1].click();
seen.ascending = column(8);
seen.headings = [...document.querySelectorAll("h2")].map((heading) => heading.textContent);
seen.charts = [...document.querySelectorAll("figure")]
  .filter((figure) => figure.querySelector("path:not(.grid), rect")?.getBBox().width > 0)
  .map((figure) => figure.querySelector("figcaption").textContent);
seen.requests = performance.getEntriesByType("resource").length;
seen.overflows = document.documentElement.scrollWidth > innerWidth;
document.title = JSON.stringify(seen);
</script>"""


def test_the_page_draws_sorts_and_keeps_names_text(tmp_path):
    page = tmp_path / "report.html"
    run(TOOL, "report", "--html", page, TRACES[0])
    assert not re.search(r"https?:|src=", page.read_text())
    page.write_text(page.read_text() + PROBE)
    dom = run(*CHROMIUM, f"--user-data-dir={tmp_path}/profile", page.as_uri(), timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom).group(1)))

    assert seen["title"].startswith("iotracer: ")
    assert '/mnt/<script>document.title="run"<' in seen["paths"]
    unfinished = json.loads(run(TOOL, "report", "--json", TRACES[0]).stdout)["unfinished"]
    first = ["Still running when the trace ended, the oldest first"] if unfinished else []
    assert seen["headings"][: len(first) + 2] == [*first, "Findings", "Over time"]
    maps = [f"{level}: place in the file" for level in ("VFS", "BLK")]
    assert seen["charts"][:4] == ["Throughput", "Latency", *maps] and "VFS read" in seen["charts"]
    assert [seen[order][0] for order in ("paths", "descending")] == [
        "/mnt/table",
        "/mnt/shop.db-journal",
    ]
    assert seen["ascending"][-1] == "/mnt/shop.db-journal"
    assert (seen["requests"], seen["overflows"]) == (0, False)
