"""Each format is read by its own reader, and must hold what the JSON export does."""

import re
import signal
import struct
import subprocess
import time
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import duckdb
import pytest
from conftest import TOOL, run
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def test_duckdb_reads_the_same_events_from_parquet(export, events):
    table = duckdb.read_parquet(str(export("parquet", "events.parquet")))
    rows = [zip(table.columns, row, strict=True) for row in table.fetchall()]
    assert [{name: cell for name, cell in row if cell is not None} for row in rows] == events


def test_duckdb_reads_the_same_columns_from_csv(export, events):
    table = duckdb.read_csv(str(export("csv", "events.csv")))
    assert table.columns == duckdb.read_parquet(str(export("parquet", "p"))).columns
    sizes = [event["size"] for event in events if "size" in event]
    assert table.aggregate("count(*), sum(size)").fetchall() == [(len(events), sum(sizes))]


def test_the_queries_in_the_docs_give_rows(export, tmp_path, monkeypatch):
    export("parquet", "events.parquet")
    monkeypatch.chdir(tmp_path)
    queries = re.findall(r"```sql\n(.*?)```", Path("/src/docs/export.md").read_text(), re.DOTALL)
    assert len(queries) >= 3
    for query in queries:
        assert duckdb.sql(query).fetchall()


def test_perfetto_has_nested_slices_and_an_arrow_to_each_bio(export, events):
    trace = Trace.FromString(export("perfetto", "trace.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    tracks = [p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")]
    names = {track.uuid: track.name or track.thread.thread_name for track in tracks}
    assert {"device vda", "ring 1", "sqlite3"} <= set(names.values())
    assert any(name.startswith("iou-wrk") for name in names.values())

    # This is how the viewer pairs them.
    stacks, slices, sources, targets = defaultdict(list), {}, {}, {}
    packets = [packet for packet in trace.packet if packet.HasField("track_event")]
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event, stack = packet.track_event, stacks[packet.track_event.track_uuid]
        assert event.track_uuid in names
        if event.type == TrackEvent.TYPE_SLICE_END:
            number, start = stack.pop()
            slices[number] = (start, packet.timestamp - start)
            continue
        number = next(a.uint_value for a in event.debug_annotations if a.name == "id")
        sources |= dict.fromkeys(event.flow_ids, number)
        targets |= dict.fromkeys(event.terminating_flow_ids, number)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append((number, packet.timestamp))
    ended = [event for event in events if "duration_ns" in event]
    assert set(slices) == {event["id"] for event in ended}
    for event in ended:
        # A wait keeps a nanosecond away from each end of its call.
        start, duration = slices[event["id"]]
        margin = 1 if event["level"] == "WAIT" else 0
        assert 0 <= start - event["time_ns"] <= margin
        assert 0 <= event["duration_ns"] - duration <= 2 * margin
    arrows = {(sources[flow], target) for flow, target in targets.items()}
    linked = {(e["parent"], e["id"]) for e in events if e["level"] == "BLK" and "parent" in e}
    assert len(linked) > 4000 and linked <= arrows


def test_fio_replays_every_read_and_write(export, events, tmp_path):
    log, target = export("fio", "replay.log"), tmp_path / "target"
    target.write_bytes(bytes(16 << 20))
    options = [f"--read_iolog={log}", f"--replay_redirect={target}", "--replay_no_stall=1"]
    said = run("fio", "--name=replay", "--ioengine=psync", *options, cwd=tmp_path).stdout
    done = Counter(e["op"] for e in events if e["level"] == "VFS" and e.get("size"))
    assert f"issued rwts: total={done['read']},{done['write']}," in said
    assert "bad iolog" not in said


def test_blkparse_and_btt_read_the_bios(export, events, tmp_path):
    export("blktrace", "vda.blktrace.0")
    line = "%a %d %S %N %C\n"
    parsed = run("blkparse", "-q", "-i", "vda", "-d", "merged", "-f", line, cwd=tmp_path).stdout
    lines = [line.split(" ") for line in parsed.splitlines() if line[1:2] == " "]
    bios = [event for event in events if event["level"] == "BLK"]
    queued = [(int(line[2]), int(line[3]), line[4]) for line in lines if line[0] == "Q"]
    assert queued == [(bio.get("sector", 0), bio.get("size", 0), bio["comm"]) for bio in bios]
    assert Counter(line[0] for line in lines) == dict.fromkeys("QGIDC", len(bios))

    summary = run("btt", "-i", "merged", cwd=tmp_path).stdout
    # btt adds "dm" to the name for major 254, which the guest's virtio disk has.
    longest, count = re.search(r"^Q2C\w* +\S+ +\S+ +(\S+) +(\d+)", summary, re.MULTILINE).groups()
    durations = [bio["duration_ns"] for bio in bios if bio.get("size")]
    assert int(count) >= 0.99 * len(durations)
    assert abs(float(longest) * 1e9 - max(durations)) < 2


def test_otf2_print_has_no_warning(export, events):
    archive = export("otf2", "archive") / "traces.otf2"
    printed = run("otf2-print", "--show-all", "--warnings-as-errors", archive)
    assert printed.stderr == "" and "INVALID" not in printed.stdout
    records = Counter(line.split(" ")[0] for line in printed.stdout.splitlines())
    kinds = ("read", "write", "fsync", "fdatasync", "flush")
    operations = sum(e["level"] in ("VFS", "BLK") and e["op"] in kinds for e in events)
    for record in ("BEGIN", "ISSUED", "COMPLETE"):
        assert records[f"IO_OPERATION_{record}"] == operations
    assert 'Handle: "/dev/vda"' in printed.stdout and 'Handle: "/mnt/shop.db"' in printed.stdout


def chunk(kind, contents):
    frame = struct.pack("<BII", kind, len(contents), zlib.crc32(contents))
    return frame + struct.pack("<I", zlib.crc32(frame)) + contents


def test_otf2_never_completes_a_call_that_hangs(tmp_path):
    definitions = b"\x01\x00\x011\x02/f" + b"\x02\x07\x07\x02db\x00"
    # An unfinished VFS fsync at 5 ns, with task 0 and file 0.
    event = bytes([0x58, 3, 0xA0, 0x01, 10, 0])
    chunks = [(0, b"{}"), (1, definitions), (2, event), (4, b'{"duration_ns": 9000}')]
    trace = tmp_path / "hung.trace"
    trace.write_bytes(b"\x89IOTRACE\r\n\x1a\n\1\0\0\0" + b"".join(chunk(*c) for c in chunks))
    said = run(TOOL, "export", "--format", "otf2", "-o", tmp_path / "hung.otf2", trace).stderr
    assert "fsync of /f by process 7 had not ended" in said
    printed = run("otf2-print", "--warnings-as-errors", tmp_path / "hung.otf2")
    assert re.findall(r"IO_OPERATION_(\w+)", printed.stdout) == ["BEGIN", "ISSUED"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_of_an_otf2_archive(ending, tmp_path):
    export = [TOOL, "export", "--format", "otf2", "-o", tmp_path / "archive", "-"]
    with subprocess.Popen(["env", "--default-signal", *export], stdin=subprocess.PIPE) as process:
        # This is more than the pipe holds, so the command is at work when it returns.
        process.stdin.write(b"0.1;R;0;1;VFS;a;1\n" * 20_000)
        process.stdin.flush()
        assert list(tmp_path.iterdir())
        process.send_signal(ending)
        assert process.wait() == -ending
    deadline = time.monotonic() + (10 if ending == signal.SIGKILL else 0)
    while list(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(tmp_path.iterdir())


def test_pprof_reads_the_weights_of_the_stacks(export, events):
    profile = export("pprof", "profile.pb.gz")
    calls = [event for event in events if "stack" in event]
    stepping = [call for call in calls if "sqlite3_step" in call["stack"].split(";")]
    environment = {"PATH": "/usr/bin", "HOME": "/tmp", "GOCACHE": "/cache/go"}
    options = ["-top", "-sample_index=calls", "-nodefraction=0", "-symbolize=none"]
    top = run("go", "tool", "pprof", *options, profile, env=environment).stdout
    assert f"of {len(calls)} total" in top
    (row,) = (line.split() for line in top.splitlines() if line.endswith(" sqlite3_step"))
    assert int(row[3]) == len(stepping) > 100
