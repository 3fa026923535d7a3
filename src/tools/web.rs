//! The tool `web_fetch`. A redirect to another origin passes the gate again.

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
    egress::{self, AllowedAddresses, EgressChannel, EgressRequest, EgressResponse},
    error::Error,
    gate::{GateResult, Intent, Permit, PreparedCall, ToolOutput, Turn},
    policy::CallTarget,
    protocol::Preview,
    text,
    types::{Host, Origin, Outcome, Tier},
};

const MAX_REDIRECTS: usize = 10;
const MAX_PAGE_BYTES: usize = 5 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

/// The arguments of `web_fetch`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebFetch {
    url: String,
}

enum PageOrRedirect {
    Page(ToolOutput),
    Redirect(Url),
}

impl Builtin for WebFetch {
    const NAME: &str = "web_fetch";
    const DESCRIPTION: &str = "Fetch a web page as text.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[required("url", "string", "An http or https URL")];

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> GateResult<PreparedCall> {
        let url = parse_url(&self.url).map_err(ToolOutput::failed)?;
        let (intent, host) = intent(&url, None).map_err(ToolOutput::failed)?;
        let fetch_page =
            |permit| async move { fetch_with_redirects(&context, &permit, url, host).await };
        Ok(PreparedCall::new(intent, fetch_page))
    }
}

/// Parses the URL that a model wrote, and fails if it is not one that may be fetched.
pub(super) fn parse_url(written: &str) -> Result<Url, String> {
    let url = Url::parse(written.trim()).map_err(|error| format!("not a URL: {error}"))?;
    host_to_fetch_from(&url)?;
    Ok(url)
}

fn host_to_fetch_from(url: &Url) -> Result<Host, &'static str> {
    let host = Host::of(url).ok_or("only http and https URLs can be fetched")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with a user name or password is not fetched");
    }
    Ok(host)
}

fn intent(url: &Url, redirected_by: Option<&Host>) -> Result<(Intent, Host), &'static str> {
    let host = host_to_fetch_from(url)?;
    let redirect = redirected_by.map(|host| ("redirected by".into(), host.to_string()));
    let preview =
        Preview::Fields([("url".into(), url.to_string())].into_iter().chain(redirect).collect());
    let target = CallTarget::Web { url: url.clone(), host: host.clone() };
    Ok((Intent::new(WebFetch::TIER, target, preview), host))
}

async fn fetch_with_redirects(
    context: &ToolContext,
    permit: &Permit,
    mut url: Url,
    mut host: Host,
) -> GateResult<ToolOutput> {
    let mut addresses = context.egress.addresses_for(&host, permit.is_typed_by_user(&url));
    for _ in 0..=MAX_REDIRECTS {
        let fetching = tokio::time::timeout(TIMEOUT, fetch(context, permit, &url, addresses));
        let fetched = permit.turn().cancel.run_until_cancelled(fetching).await;
        let late =
            |_| ToolOutput::failed(format!("{host} took more than {}", text::seconds(TIMEOUT)));
        let fetched = fetched.ok_or_else(ToolOutput::interrupted)?.map_err(late)?;
        let next = match fetched.map_err(|error| output_for_error(&host, error))? {
            PageOrRedirect::Page(output) => return Ok(output),
            PageOrRedirect::Redirect(next) => next,
        };
        let (intent, next_host) = intent(&next, Some(&host))
            .map_err(|why| ToolOutput::failed(format!("{host} redirects, but {why}")))?;
        // A redirect within the origin sends the server nothing that it did not write itself.
        if next.origin() != url.origin() {
            permit.request_more(intent).await?;
            addresses = context.egress.addresses_for(&next_host, permit.is_typed_by_user(&next));
        }
        (url, host) = (next, next_host);
    }
    Err(ToolOutput::failed(format!("more than {MAX_REDIRECTS} redirects")))
}

async fn fetch(
    context: &ToolContext,
    permit: &Permit,
    url: &Url,
    addresses: AllowedAddresses,
) -> Result<PageOrRedirect, egress::EgressError> {
    let accept =
        HeaderValue::from_static("text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5");
    let headers = HeaderMap::from_iter([(header::ACCEPT, accept)]);
    let request = EgressRequest {
        channel: EgressChannel::Web,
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
        Some(next) => Ok(PageOrRedirect::Redirect(next)),
        None => read_page(response).await.map(PageOrRedirect::Page),
    }
}

async fn read_page(response: EgressResponse) -> Result<ToolOutput, egress::EgressError> {
    let (status, media_type) = (response.status(), response.media_type());
    let origin = Origin::Web(response.host().to_string());
    let parameters = response.header(header::CONTENT_TYPE).unwrap_or_default().to_lowercase();
    let charset =
        parameters.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
    let in_header =
        charset.and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()));
    let body = response.bytes(MAX_PAGE_BYTES).await?;
    let is_html = matches!(&*media_type, "text/html" | "application/xhtml+xml");
    let in_page = || html::declared_encoding(&body).filter(|_| is_html);
    let encoding = in_header.or_else(in_page).unwrap_or(UTF_8);
    let size = text::size(body.len() as u64);
    let content = encoding.decode(&body).0.into_owned();
    let content = match &*media_type {
        _ if content.contains('\0') || media_type == "application/pdf" => {
            Err(Error::failed(format!("it is not text ({media_type}, {size})")))
        }
        _ if is_html => html::to_markdown(content).await,
        _ => Ok(content),
    };
    Ok(match content {
        Err(why) => ToolOutput::failed_from(origin, why),
        Ok(content) if status.is_success() => ToolOutput::new(origin, content).note(size),
        Ok(content) => ToolOutput::new(origin, text::clip(&content, 2000))
            .remark(format!("HTTP {status}"))
            .with_outcome(Outcome::Failed, format!("HTTP {status}")),
    })
}

fn output_for_error(host: &Host, error: egress::EgressError) -> ToolOutput {
    match error {
        egress::EgressError::Blocked { .. } | egress::EgressError::PrivateAddress(_) => {
            ToolOutput::refused(error)
        }
        // A TLS error quotes the server's certificate.
        _ => ToolOutput::failed_from(Origin::Web(host.to_string()), error),
    }
}
