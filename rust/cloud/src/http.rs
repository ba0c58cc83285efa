//! Carries each request once: it notices silence, stays on one host, and makes a [`Fault`] of every refusal.

use crate::{fault::Fault, runtime::PerProcess};
use async_trait::async_trait;
use futures_util::stream;
use http_body_util::{BodyExt, Limited, StreamBody};
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    },
};
use reqwest::{
    header::{AUTHORIZATION, LOCATION},
    redirect::Policy,
};
use serde::Deserialize;
use std::{io::ErrorKind, time::Duration};
use tokio::time::timeout;

/// The bytes a second at which an upload is given time to go.
const SLOWEST_UPLOAD: f64 = (32 << 10) as f64;
/// An unused connection is closed after this long, before servers and routers forget it.
const IDLE: Duration = Duration::from_secs(15);
const MOST_REDIRECTS: usize = 10;
/// So much of a refusal is read.
const LONGEST_REFUSAL: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Transport {
    /// How long the server may be silent.
    pub timeout: Duration,
    /// Whether it may redirect to another host.
    pub follow_redirects: bool,
    /// A bearer token for a web server. A redirect to another host does not get it.
    pub token: Option<String>,
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

fn failed(fault: Fault) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, fault)
}

fn silent(time: Duration) -> HttpError {
    failed(Fault::passing(ErrorKind::TimedOut, format!("the server was silent for {time:.1?}")))
}

impl Transport {
    /// All datasets of a process share their connections.
    fn pool(&self) -> Result<&'static reqwest::Client, HttpError> {
        static POOLS: [PerProcess<reqwest::Client>; 2] = [PerProcess::new(), PerProcess::new()];
        let anywhere = self.follow_redirects;
        let pool = POOLS[usize::from(anywhere)].get_or_try(|| {
            #[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let policy = Policy::custom(move |attempt| {
                let is_allowed = anywhere || attempt.url().origin() == attempt.previous()[0].origin();
                if is_allowed && attempt.previous().len() <= MOST_REDIRECTS { attempt.follow() } else { attempt.stop() }
            });
            // HTTP/2 would put all requests on one connection, which is slower.
            let builder = reqwest::Client::builder().http1_only().pool_idle_timeout(IDLE).redirect(policy);
            builder.user_agent(concat!("shardfeed/", env!("CARGO_PKG_VERSION"))).build()
        });
        pool.map_err(|error| HttpError::new(HttpErrorKind::Connect, error))
    }

    /// The same body, which fails if the server falls silent.
    fn watched(&self, body: HttpResponseBody) -> HttpResponseBody {
        let time = self.timeout;
        HttpResponseBody::new(StreamBody::new(stream::unfold(body, move |mut body| async move {
            let frame = timeout(time, body.frame()).await.unwrap_or_else(|_| Some(Err(silent(time))))?;
            Some((frame, body))
        })))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if let Some(token) = &self.token {
            let impossible =
                |_| failed(Fault::lasting(ErrorKind::Other, "the token has a character that no header can have"));
            request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse().map_err(impossible)?);
        }
        let time = self.timeout + Duration::from_secs_f64(request.body().content_length() as f64 / SLOWEST_UPLOAD);
        let response = timeout(time, self.pool()?.call(request)).await.map_err(|_| silent(time))??;
        let response = response.map(|body| self.watched(body));
        if response.status().is_success() { Ok(response) } else { Err(failed(refusal(response).await)) }
    }
}

/// The rest of what a service says may repeat the credentials.
#[derive(Default, Deserialize)]
struct Explanation {
    #[serde(rename = "Code")]
    code: String,
}

async fn refusal(response: HttpResponse) -> Fault {
    let (head, body) = response.into_parts();
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let target = header(LOCATION.as_str()).and_then(|target| reqwest::Url::parse(target).ok());
    match (head.status.as_u16(), header("x-amz-bucket-region"), target) {
        (301 | 307, Some(region), _) => {
            Fault::lasting(ErrorKind::Other, format!("the bucket is in the region {region}. Set AWS_REGION to that."))
        }
        (300..400, _, Some(target)) => Fault::lasting(
            ErrorKind::Other,
            format!(
                "the server redirects to {}. To allow that, pass storage_options={{\"follow_redirects\": True}}.",
                target.origin().ascii_serialization()
            ),
        ),
        _ => {
            let text =
                Limited::new(body, LONGEST_REFUSAL).collect().await.map(|all| all.to_bytes()).unwrap_or_default();
            let Explanation { code } = quick_xml::de::from_reader(&*text).unwrap_or_default();
            let is_word = code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphabetic());
            Fault::of_status(head.status, if is_word { &code } else { "" })
        }
    }
}
