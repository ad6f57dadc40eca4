//! The HTTP client for OpenSearch or Elasticsearch, with retries.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use iotracer_display::units::{display_path, printable};
use iotracer_trace::input::{Observer, Silent};
use std::{
    env, fs,
    net::IpAddr,
    path::Path,
    rc::Rc,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};
use ureq::{
    Agent,
    http::{Method, Request, Uri},
    tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem},
};

const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// An OpenSearch or Elasticsearch server, and the credentials for it.
pub struct Server {
    agent: Agent,
    url: String,
    authorization: Option<String>,
    /// How long a failure may last.
    retry_timeout: Duration,
    observer: Rc<dyn Observer>,
}

/// The pauses between tries, each twice as long as the last.
pub(super) struct Backoff {
    since: Instant,
    pause: Duration,
    retry_timeout: Duration,
    observer: Rc<dyn Observer>,
}

/// Whether a status says that the same request may succeed later.
pub(super) fn is_transient(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..=504)
}

/// `USER:PASSWORD` or an API key, from a file or else from the environment.
fn authorization(file: Option<&Path>) -> Result<Option<String>> {
    let secret = match file {
        Some(file) => fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", display_path(file)))?,
        None => env::var("IOTRACER_CREDENTIALS").unwrap_or_default(),
    };
    let secret = secret.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(
        !secret.contains(char::is_control),
        "the credentials must be one line: USER:PASSWORD, or an API key"
    );
    ensure!(file.is_none() || !secret.is_empty(), "the file of credentials is empty");
    Ok((!secret.is_empty()).then(|| match secret.contains(':') {
        true => format!("Basic {}", BASE64_STANDARD.encode(secret)),
        false => format!("ApiKey {secret}"),
    }))
}

fn authorities(file: &Path) -> Result<RootCerts> {
    let text = fs::read(file).with_context(|| format!("cannot read {}", display_path(file)))?;
    let certificate = |item| {
        if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None }
    };
    let certificates: Vec<_> = parse_pem(&text).filter_map(certificate).collect();
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", display_path(file));
    Ok(RootCerts::new_with_certs(&certificates))
}

impl Backoff {
    pub(super) fn wait(&mut self, cause: &str) -> Result<()> {
        let left = self.retry_timeout.saturating_sub(self.since.elapsed());
        ensure!(
            !left.is_zero(),
            "{cause}; giving up. Shipping again sends the rest and duplicates nothing"
        );
        self.observer.notice(&format!(
            "{cause}; trying again in {:.2} s",
            self.pause.min(left).as_secs_f64()
        ));
        thread::sleep(self.pause.min(left));
        self.pause = (self.pause * 2).min(MAX_BACKOFF);
        Ok(())
    }
}

impl Server {
    /// Checks the settings, and sends nothing yet. `credentials` is a file with `USER:PASSWORD` or
    /// an API key, for which `IOTRACER_CREDENTIALS` stands in. `authority` is a PEM file to trust
    /// instead of the system's. A request is retried for `retry_timeout`.
    pub fn new(
        url: &str,
        credentials: Option<&Path>,
        authority: Option<&Path>,
        retry_timeout: Duration,
    ) -> Result<Self> {
        ensure!(
            !url.contains('@'),
            "others can see a password in a URL; use IOTRACER_CREDENTIALS or --credentials"
        );
        let parsed = url.parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none()
        });
        let parsed = parsed.with_context(|| {
            format!("{} is not an http or https URL", printable(url.as_bytes()))
        })?;
        let host = parsed.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let authorization = authorization(credentials)?;
        if authorization.is_some() && parsed.scheme_str() == Some("http") && !is_local {
            bail!("credentials are not sent to another machine without TLS; use https");
        }
        #[expect(deprecated, reason = "the other provider is a large C library to build")]
        let tls = TlsConfig::builder()
            .provider(TlsProvider::Rustls)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(authority.map_or(Ok(RootCerts::PlatformVerifier), authorities)?);
        let mut config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0);
        if is_local {
            config = config.proxy(None);
        }
        let agent = config.timeout_global(Some(REQUEST_TIMEOUT)).build().into();
        Ok(Self {
            agent,
            url: url.trim_end_matches('/').into(),
            authorization,
            retry_timeout,
            observer: Rc::new(Silent),
        })
    }

    /// Has `observer` get a notice before each retry.
    pub fn with_observer(self, observer: Rc<dyn Observer>) -> Self {
        Self { observer, ..self }
    }

    pub(super) fn backoff(&self) -> Backoff {
        Backoff {
            since: Instant::now(),
            pause: MIN_BACKOFF,
            retry_timeout: self.retry_timeout,
            observer: self.observer.clone(),
        }
    }

    /// Sends a request until there is an answer that is not about a transient failure. Returns the
    /// body of a success, or `None` if the request is too large.
    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let mut backoff = self.backoff();
        loop {
            let mut request = Request::builder()
                .method(&method)
                .uri(format!("{}/{path}", self.url))
                .header("Content-Type", kind);
            if let Some(authorization) = &self.authorization {
                request = request.header("Authorization", authorization);
            }
            let answer = self.agent.run(request.body(body)?).and_then(|mut response| {
                Ok((
                    response.status().as_u16(),
                    response.body_mut().with_config().limit(64 << 20).read_to_vec()?,
                ))
            });
            let cause = match answer {
                Ok((200..=299, body)) => return Ok(Some(body)),
                Ok((413, _)) => return Ok(None),
                Ok((status @ (401 | 403), _)) => {
                    bail!(
                        "{} refuses the credentials (status {status}); set IOTRACER_CREDENTIALS or use --credentials",
                        self.url
                    )
                }
                Ok((status, _)) if is_transient(status) => {
                    format!("{} answers with status {status}", self.url)
                }
                Ok((status, body)) => bail!(
                    "{} answers with status {status}: {}",
                    self.url,
                    printable(&body[..body.len().min(300)])
                ),
                Err(error) if error.to_string().contains("certificate") => {
                    return Err(anyhow!(
                        "{} cannot be trusted: {error}; name its authority with --ca-cert",
                        self.url
                    ));
                }
                Err(error) => format!("{} cannot be reached: {error}", self.url),
            };
            backoff.wait(&cause)?;
        }
    }
}
