"""Prometheus's own tool accepts the metrics and the example rules."""

import re
from pathlib import Path

import pytest
from conftest import TRACES, run

RULES = Path("/src/packaging/alerts.yml")


@pytest.mark.parametrize("trace", TRACES)
def test_promtool_accepts_the_metrics(trace):
    metrics = trace.with_suffix(".metrics").read_text()
    assert r'cgroup="/a\"b\\c"' in metrics
    run("promtool", "check", "metrics", input=metrics)
    for name in re.findall(r"\biotracer_\w+", RULES.read_text()):
        assert re.search(rf"^{name}[ {{]", metrics, re.MULTILINE)


def test_promtool_accepts_the_rules():
    assert "SUCCESS: 4 rules found" in run("promtool", "check", "rules", RULES).stdout
