"""The curve of `report --cache`, against libCacheSim's LRU."""

import itertools
import json
import random

import libcachesim
import pytest
from conftest import TOOL, run

PAGE = 4096


def uniform(pages, reads):
    return random.Random(1).choices(range(pages), k=reads)


def zipf(pages, reads):
    weights = list(itertools.accumulate(rank**-0.99 for rank in range(1, pages + 1)))
    return random.Random(1).choices(range(pages), cum_weights=weights, k=reads)


def loop(pages, reads):
    return [read % pages for read in range(reads)]


def miss_ratio(path, pages):
    reader = libcachesim.TraceReader(
        str(path),
        libcachesim.TraceType.PLAIN_TXT_TRACE,
        libcachesim.ReaderInitParam(ignore_obj_size=True),
    )
    return libcachesim.LRU(cache_size=pages).process_trace(reader)[0]


# The larger working sets are more than is followed exactly.
@pytest.mark.parametrize(("pages", "reads"), [(5000, 50_000), (700_000, 2_000_000)])
@pytest.mark.parametrize("pattern", [uniform, zipf, loop])
def test_the_curve_is_that_of_lru(tmp_path, pattern, pages, reads):
    used, log, ids = pattern(pages, reads), tmp_path / "log", tmp_path / "ids.txt"
    log.write_text(
        "".join(f"{n}.5;R;{page * PAGE};{PAGE};VFS;a;1\n" for n, page in enumerate(used))
    )
    ids.write_text("".join(f"{page + 1}\n" for page in used))
    report = json.loads(run(TOOL, "report", "--cache", "--json", log).stdout)

    assert (report["cache_sample"] > 1) == (pages > 5000)
    assert report["working_set_bytes"] == pytest.approx(len(set(used)) * PAGE, rel=0.01)
    *curve, last = report["cache_curve"]
    assert last["miss_ratio"] == pytest.approx(len(set(used)) / reads, abs=0.01)
    errors = [
        abs(point["miss_ratio"] - miss_ratio(ids, point["bytes"] // PAGE))
        for point in curve[:: -3 if pages > 5000 else 1]
    ]
    print(f"{pattern.__name__}, {pages} pages: within {max(errors):.4f}")
    assert len(errors) >= 8 and max(errors) < 0.01
