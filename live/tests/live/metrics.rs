//! What `/metrics` says. `make test-tools` gives it to `promtool`.

use crate::feed::*;
use iotracer_live::metrics::{Metrics, serve};
use iotracer_trace::{Field, Op};
use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
};

fn start(max_series: usize) -> (Feed<Metrics>, SocketAddr) {
    let (metrics, listener) =
        (Metrics::new(max_series).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    serve(listener, metrics.registry()).unwrap();
    (Feed::new(metrics), address)
}

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: here\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn sum(text: &str, start: &str) -> f64 {
    let lines = text.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn each_metric_has_its_labels() {
    let (mut feed, address) = start(1000);
    let file = feed.process(8, "db", "/a\"b\\c\n").file("/data/x");
    let call = feed.write(file, 100, 2 * MS);
    let wait = feed.wait(&call, "dirty").with(Field::Duration, MS);
    let (bio, sync) =
        (feed.process(9, "kworker", "/").write_back(file, 4096, 8), feed.call(Op::Fsync, file));
    [wait, bio, sync].into_iter().for_each(|event| _ = feed.send(event));
    feed.pass(3 * SECOND);
    let (text, cgroup) = (get(address, "/metrics"), r#"cgroup="/a\"b\\c\\012""#);
    for line in [
        format!(r#"iotracer_calls_total{{{cgroup},op="write",path="/data"}} 1"#),
        format!(r#"iotracer_call_bytes_total{{{cgroup},op="write",path="/data"}} 100"#),
        format!(
            r#"iotracer_call_duration_seconds_bucket{{{cgroup},op="write",path="/data",le="0.001"}} 0"#
        ),
        format!(
            r#"iotracer_call_duration_seconds_bucket{{{cgroup},op="write",path="/data",le="0.004"}} 1"#
        ),
        format!(
            r#"iotracer_block_bytes_total{{cause="writeback",{cgroup},device="vda",op="write",path="/data"}} 4096"#
        ),
        r#"iotracer_wait_seconds_total{reason="dirty"} 0.001"#.into(),
        "iotracer_oldest_call_seconds 3".into(),
        "iotracer_lost_events_total 0".into(),
    ] {
        assert!(text.lines().any(|own| own == line), "no {line} in {text}");
    }
    assert!(get(address, "/").starts_with("HTTP/1.1 404"));
}

#[test]
fn series_are_bounded_and_idle_ones_make_way() {
    let (mut feed, address) = start(150);
    let file = feed.file("/data/x");
    (0..1000).for_each(|pid| _ = feed.process(pid, "job", &format!("/job{pid}")).write(file, 1, 1));
    let text = get(address, "/metrics");
    assert_eq!(sum(&text, "iotracer_calls_total"), 1000.0);
    assert_eq!(
        sum(&text, r#"iotracer_calls_total{cgroup="(other)",op="write",path="(other)"}"#),
        990.0
    );
    assert_eq!(text.lines().filter(|line| line.starts_with("iotracer_call")).count(), 165);
    feed.pass(610 * SECOND);
    feed.process(1, "job", "/later").write(file, 1, 1);
    assert_eq!(sum(&get(address, "/metrics"), r#"iotracer_calls_total{cgroup="/later""#), 1.0);
}

#[test]
fn stalled_clients_keep_nobody_out() {
    let (_feed, address) = start(1000);
    let stalled: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    (&stalled[99]).write_all(b"GET /metr").unwrap();
    assert!(get(address, "/metrics").starts_with("HTTP/1.1 200"));
}
