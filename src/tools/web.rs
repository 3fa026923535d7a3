//! `web_fetch`. Each redirect passes the gate anew.

use std::{sync::Arc, time::Duration};

use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, HeaderValue, Method, header};
use serde::Deserialize;
use url::Url;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, required},
    html,
};
use crate::{
    egress::{self, Addresses, Channel, Request, Response},
    error::Error,
    gate::{Intent, Output, Permit, Prepared, Turn},
    policy::Reach,
    protocol::Preview,
    text,
    types::{Host, Origin, Outcome, Tier},
};

const MOST_REDIRECTS: usize = 10;
const LARGEST_PAGE: usize = 5 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebFetch {
    url: String,
}

enum Hop {
    Page(Output),
    Redirect(Url),
}

impl Builtin for WebFetch {
    const NAME: &str = "web_fetch";
    const DESCRIPTION: &str = "Fetch a web page as text.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[required("url", "string", "An http or https URL")];

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> Result<Prepared, Output> {
        let url = Url::parse(self.url.trim())
            .map_err(|error| Output::failed(format!("not a URL: {error}")))?;
        let (intent, host) = intent(&url, None).map_err(Output::failed)?;
        Ok(Prepared::new(
            intent,
            |permit| async move { follow(&context, &permit, url, host).await },
        ))
    }
}

fn intent(url: &Url, redirected_by: Option<&Host>) -> Result<(Intent, Host), &'static str> {
    let host = Host::of(url).ok_or("only http and https URLs can be fetched")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with a user name or password is not fetched");
    }
    let redirect = redirected_by.map(|host| ("redirected by".into(), host.to_string()));
    let preview =
        Preview::Fields([("url".into(), url.to_string())].into_iter().chain(redirect).collect());
    Ok((
        Intent::new(WebFetch::TIER, Reach::Web { url: url.clone(), host: host.clone() }, preview),
        host,
    ))
}

async fn follow(
    context: &ToolContext,
    permit: &Permit,
    mut url: Url,
    mut host: Host,
) -> Result<Output, Output> {
    let mut addresses = context.egress.addresses_for(&host, permit.is_typed_by_user(&url));
    for _ in 0..=MOST_REDIRECTS {
        let hop = permit
            .turn()
            .cancel
            .run_until_cancelled(tokio::time::timeout(
                TIMEOUT,
                fetch(context, permit, &url, addresses),
            ))
            .await;
        let late = |_| Output::failed(format!("{host} took more than {}", text::seconds(TIMEOUT)));
        let next = match hop
            .ok_or_else(Output::interrupted)?
            .map_err(late)?
            .map_err(|error| stopped(&host, error))?
        {
            Hop::Page(output) => return Ok(output),
            Hop::Redirect(next) => next,
        };
        let (intent, next_host) = intent(&next, Some(&host))
            .map_err(|why| Output::failed(format!("{host} redirects, but {why}")))?;
        // Staying on the origin tells the server nothing that it did not write itself.
        if next.origin() != url.origin() {
            permit.extend(intent).await?;
            addresses = context.egress.addresses_for(&next_host, permit.is_typed_by_user(&next));
        }
        (url, host) = (next, next_host);
    }
    Err(Output::failed(format!("more than {MOST_REDIRECTS} redirects")))
}

async fn fetch(
    context: &ToolContext,
    permit: &Permit,
    url: &Url,
    addresses: Addresses,
) -> Result<Hop, egress::Error> {
    let accept =
        HeaderValue::from_static("text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5");
    let headers = HeaderMap::from_iter([(header::ACCEPT, accept)]);
    let request = Request {
        channel: Channel::Web,
        cause: permit.cause(),
        method: Method::GET,
        url: url.clone(),
        headers,
        body: bytes::Bytes::new(),
        addresses,
        forwarded_to: None,
    };
    let response = context.egress.send(request).await?;
    match response.redirect() {
        Some(next) => Ok(Hop::Redirect(next)),
        None => page(response).await.map(Hop::Page),
    }
}

async fn page(response: Response) -> Result<Output, egress::Error> {
    let (status, media_type, origin) =
        (response.status(), response.media_type(), Origin::Web(response.host().to_string()));
    let parameters = response.header(header::CONTENT_TYPE).unwrap_or_default().to_lowercase();
    let charset =
        parameters.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
    let encoding = charset
        .and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()))
        .unwrap_or(UTF_8);
    let body = response.bytes(LARGEST_PAGE).await?;
    let (size, content) = (text::size(body.len() as u64), encoding.decode(&body).0.into_owned());
    let content = match &*media_type {
        _ if content.contains('\0') || media_type == "application/pdf" => {
            Err(Error::failed(format!("it is not text ({media_type}, {size})")))
        }
        "text/html" | "application/xhtml+xml" => html::to_markdown(content).await,
        _ => Ok(content),
    };
    Ok(match content {
        Err(why) => Output::failed_in(origin, why),
        Ok(content) if status.is_success() => Output::new(origin, content).note(size),
        Ok(content) => Output::new(origin, text::clip(&content, 2000))
            .remark(format!("HTTP {status}"))
            .ending(Outcome::Failed, format!("HTTP {status}")),
    })
}

fn stopped(host: &Host, error: egress::Error) -> Output {
    match error {
        egress::Error::Blocked { .. } | egress::Error::PrivateAddress(_) => {
            Output::stopped(Outcome::Refused, error)
        }
        // A TLS error quotes the server's certificate.
        _ => Output::failed_in(Origin::Web(host.to_string()), error),
    }
}
