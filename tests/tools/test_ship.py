"""`ship`, to a real OpenSearch on loopback, and to a stand-in for what that will not do."""

import http.server
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from conftest import TOOL, TRACES, events_of, run

HOME = Path("/cache/opensearch/libexec/opensearch")
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except OSError:
            pass
        time.sleep(0.05)
    pytest.fail("gave up waiting")


class OpenSearch:
    def __init__(self, directory):
        self.directory, port = directory, free_port()
        self.url = f"http://127.0.0.1:{port}"
        shutil.copytree(HOME / "config", directory / "config")
        (directory / "config/jvm.options").write_text("-Xms512m\n-Xmx512m\n" + self.agent())
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": str(directory / "data"),
            "path.logs": str(directory / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (directory / "config/opensearch.yml").write_text(json.dumps(settings))
        run("chmod", "-R", "a+rwX", directory)

    @staticmethod
    def agent():
        lines = (HOME / "config/jvm.options").read_text().splitlines()
        return "\n".join(line for line in lines if "agent" in line or "--add-" in line)

    def start(self):
        environment = os.environ | {
            "OPENSEARCH_JAVA_HOME": "/cache/opensearch/lib/jvm",
            "OPENSEARCH_PATH_CONF": str(self.directory / "config"),
        }
        # It refuses to run as root.
        command = [*(NOBODY if os.getuid() == 0 else []), HOME / "bin/opensearch"]
        self.process = subprocess.Popen(command, env=environment)
        health = "_cluster/health?wait_for_status=yellow"
        eventually(lambda: self.process.poll() is not None or self.ask(health))
        assert self.process.poll() is None

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def ask(self, path, body=None):
        data = body and body.encode()
        request = urllib.request.Request(f"{self.url}/{path}", data)
        request.add_header("Content-Type", "application/json")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def counts(self, index):
        self.ask(f"{index}-*/_refresh")
        query = {"size": 0, "aggs": {"hosts": {"terms": {"field": "host"}}}}
        found = self.ask(f"{index}-*/_search", json.dumps(query)).get("aggregations")
        return found and {row["key"]: row["doc_count"] for row in found["hosts"]["buckets"]}


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as directory:
        search = OpenSearch(Path(directory))
        search.start()
        yield search
        search.stop()


def test_an_outage_and_a_second_run_lose_and_duplicate_nothing(server, tmp_path):
    expected = {f"{trace.stem}-guest": len(events_of(trace)) for trace in TRACES}
    copies = {tmp_path / trace.name: trace.read_bytes() for trace in TRACES}
    shippers = []
    for copy, data in copies.items():
        copy.write_bytes(data[: len(data) * 2 // 3])
        shippers.append(subprocess.Popen([TOOL, "ship", "--follow", "--to", server.url, copy]))
    try:
        eventually(lambda: len(server.counts("iotracer") or {}) == 2)
        assert all(count < expected[host] for host, count in server.counts("iotracer").items())
        server.stop()
        for copy, data in copies.items():
            with copy.open("ab") as growing:
                growing.write(data[len(data) * 2 // 3 :])
        server.start()
        assert [shipper.wait(timeout=240) for shipper in shippers] == [0, 0]
    finally:
        for shipper in shippers:
            shipper.kill()
    assert server.counts("iotracer") == expected
    run(TOOL, "ship", "--to", server.url, TRACES[0])
    assert server.counts("iotracer") == expected

    queries = re.findall(r"```json\n(.*?)```", Path("/src/docs/ship.md").read_text(), re.DOTALL)
    assert len(queries) >= 2
    for query in queries:
        (answer,) = server.ask("iotracer-*/_search", query)["aggregations"].values()
        assert answer["buckets"]


class Moody(http.server.BaseHTTPRequestHandler):
    """Wants a password, refuses large requests, is busy for some events and rejects one."""

    def log_message(self, *arguments):
        pass

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200 if self.headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ=" else 401, {})

    def do_POST(self):
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        if len(lines) > 6000:
            return self.answer(413, {})
        outcomes = []
        for number in (json.loads(line)["id"] for line in lines[1::2]):
            if number == 1:
                outcomes.append({"status": 400, "error": {"reason": "not today"}})
            elif number % 7 == 0 and number not in self.server.postponed:
                self.server.postponed.add(number)
                outcomes.append({"status": 429})
            else:
                self.server.taken.append(number)
                outcomes.append({"status": 201})
        self.answer(200, {"items": [{"index": outcome} for outcome in outcomes]})


def test_tls_credentials_and_failures_of_single_events(events, tmp_path):
    key, certificate, secret = tmp_path / "key", tmp_path / "certificate", tmp_path / "secret"
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    uses = ["subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run(*request, *uses, "-keyout", key, "-out", certificate)
    secret.write_text("user:secret\r\n")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Moody) as moody:
        moody.socket = context.wrap_socket(moody.socket, server_side=True)
        moody.postponed, moody.taken = set(), []
        threading.Thread(target=moody.serve_forever, daemon=True).start()
        ship = [TOOL, "ship", TRACES[0], "--to", f"https://127.0.0.1:{moody.server_port}"]
        assert "--ca-cert" in run(*ship, status=1).stderr
        ship += ["--ca-cert", certificate]
        assert "refuses the credentials" in run(*ship, status=1).stderr
        said = run(*ship, "--credentials", secret, status=1).stderr
        moody.shutdown()
    assert "rejected 1 events" in said and "not today" in said
    assert sorted(moody.taken) == [event["id"] for event in events[1:]]


def test_a_server_that_stays_down_is_given_up():
    address = f"http://127.0.0.1:{free_port()}"
    said = run(TOOL, "ship", TRACES[0], "--to", address, "--retry-for", "1s", status=1).stderr
    assert "trying again in 0.50 s" in said and "giving up" in said
