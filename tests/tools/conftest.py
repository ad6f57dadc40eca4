"""The tool, and the traces that tests/tools/run has recorded."""

import json
import subprocess
from pathlib import Path

import pytest

TOOL = "/src/target/tree/release/iotracectl"
TRACES = [Path(f"/src/target/tools/{backend}.trace") for backend in ("module", "bpf")]


def run(*command, status=0, **options):
    done = subprocess.run(
        command, check=False, capture_output=True, text=True, errors="replace", **options
    )
    assert done.returncode == status, done.stderr
    return done


def events_of(trace):
    lines = run(TOOL, "export", "--format", "jsonl", trace).stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="session")
def events():
    return events_of(TRACES[0])


@pytest.fixture
def export(tmp_path):
    def to(kind, name):
        run(TOOL, "export", "--format", kind, "-o", tmp_path / name, TRACES[0])
        return tmp_path / name

    return to
