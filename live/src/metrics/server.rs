//! `/metrics` over HTTP, in a thread of its own.

use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header::CONTENT_TYPE,
    server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use std::{collections::VecDeque, future, io, net, thread, time::Duration};
use tokio::{net::TcpListener, runtime, task::JoinHandle, time};

/// One more connection closes the oldest, so that stalled clients cannot keep others out.
const MAX_CONNECTIONS: usize = 16;
/// A connection is closed after so long, however far it has come.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The most that is read of a request.
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Serves a registry's metrics until the process ends.
pub fn serve(listener: net::TcpListener, registry: Registry) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    thread::Builder::new()
        .name("metrics".into())
        .spawn(move || runtime.block_on(accept(listener, registry)))
        .map(drop)
}

async fn accept(listener: TcpListener, registry: Registry) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // There may be no descriptor to spare.
            time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().iter().for_each(JoinHandle::abort);
        }
        let registry = registry.clone();
        let service = service_fn(move |request| future::ready(answer(&request, &registry)));
        let mut builder = http1::Builder::new();
        let connection = builder
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(time::timeout(TIMEOUT, connection)));
        // It may have its request already.
        tokio::task::yield_now().await;
    }
}

fn answer(request: &Request<Incoming>, registry: &Registry) -> anyhow::Result<Response<String>> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            (StatusCode::OK, TextEncoder::new().encode_to_string(&registry.gather())?)
        }
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, "Use GET.\n".into()),
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
    };
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))
        .body(text)?)
}
