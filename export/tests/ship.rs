//! Shipping to a scripted server on a port of the test's own.

use iotracer_export::{
    rows::Row,
    ship::{Server, Shipper},
};
use iotracer_trace::{Event, Header, Level, Names, Op, input::Observer};
use serde_json::{Value, json};
use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    rc::Rc,
    thread::{self, JoinHandle},
    time::Duration,
};

#[derive(Default)]
struct Notices(RefCell<Vec<String>>);

impl Observer for Notices {
    fn notice(&self, message: &str) {
        self.0.borrow_mut().push(message.into());
    }
}

/// Answers one request with each status and body. Gives its URL, and later the requests: each its
/// method and path, and the ids of its documents.
fn serve(responses: Vec<(u16, Value)>) -> (String, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = move |(status, response): (u16, Value)| {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let lines = (&mut stream).lines().map(|line| line.unwrap().to_lowercase());
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{response}")
            .unwrap();

        let mut request = head[0].split([' ', '?']).take(2).collect::<Vec<_>>().join(" ");
        for line in serde_json::Deserializer::from_slice(&body).into_iter::<Value>() {
            request.extend(line.unwrap()["index"]["_id"].as_str().map(|id| format!(" {id}")));
        }
        request
    };
    (url, thread::spawn(|| responses.into_iter().map(answer).collect()))
}

fn items(statuses: &[u16]) -> (u16, Value) {
    let item = |status| json!({"index": {"status": status, "error": {"reason": "bad field"}}});
    (200, json!({"items": statuses.iter().map(item).collect::<Vec<_>>()}))
}

#[test]
fn a_batch_is_halved_and_only_what_may_succeed_is_sent_again() {
    let too_large = (413, json!({}));
    let (url, requests) = serve(vec![
        (200, json!({})),
        too_large,
        items(&[201, 429]),
        items(&[200]),
        items(&[400, 201]),
    ]);
    let notices = Rc::new(Notices::default());
    let server = Server::new(&url, None, None, Duration::from_secs(600)).unwrap();
    let server = server.with_observer(notices.clone());
    let header = Header { recording: "r".into(), ..Header::default() };
    let mut shipper = Shipper::new(&server, "io", Some(&header), None).unwrap();
    for id in 1..=4 {
        shipper.add(Row::new(&Event::new(id, 0, Level::Vfs, Op::Read), &Names::default())).unwrap();
    }
    shipper.flush().unwrap();

    assert_eq!((shipper.shipped, shipper.rejected), (3, (1, "bad field".into())));
    let batches = ["r-1 r-2 r-3 r-4", "r-1 r-2", "r-2", "r-3 r-4"];
    let requests = requests.join().unwrap();
    assert_eq!(requests[0], "put /_index_template/io");
    assert_eq!(requests[1..], batches.map(|ids| format!("post /io-1970.01.01/_bulk {ids}")));
    assert_eq!(notices.0.take(), ["the server is too busy for 1 events; trying again in 0.25 s"]);
}
