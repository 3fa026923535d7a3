//! One server's settings with their values, and the requests that are made on its behalf.

use std::{path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::{Error, Failure, Result};
use crate::{
    config::{self, Remote, Template, Vars},
    egress::{self, Addresses, Cause, Channel, Egress, Request},
    store,
    text::{self, mask},
    types::Host,
};

const LARGEST_ANSWER: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Site {
    pub name: String,
    pub url: Url,
    pub host: Host,
    pub(super) identity: String,
    pub(super) remote: Remote,
    pub(super) vars: Arc<Vars>,
    pub(super) egress: Egress,
}

pub(super) struct Answer {
    pub host: Host,
    pub status: StatusCode,
    pub redirect: Option<Url>,
    pub body: String,
    /// `Null` if the body is something else.
    pub json: Value,
}

impl Site {
    pub fn new(server: &config::Server, remote: &Remote, egress: &Egress) -> Result<Self> {
        let url = config::server_url(server.vars.expand("url", &remote.url)?.expose_secret())
            .map_err(|problem| Failure::usage("its url").because(problem))?;
        Ok(Self {
            name: server.name.clone(),
            host: Host::of(&url).ok_or("its url has no host")?,
            url,
            identity: server.identity(),
            remote: remote.clone(),
            vars: server.vars.clone(),
            egress: egress.clone(),
        })
    }

    /// Built for each request, since `${file:…}` may have changed.
    pub(super) fn headers(&self) -> Result<HeaderMap> {
        let header = |(name, template): &(HeaderName, Template)| {
            let value = self.vars.expand(name.as_str(), template)?;
            Ok((name.clone(), header_value(name, value.expose_secret())?))
        };
        self.remote.headers.iter().map(header).collect()
    }

    pub(super) fn secret(&self, key: &str, template: &Template) -> Result<SecretString> {
        Ok(self.vars.expand(key, template)?.expose_secret().trim().into())
    }

    /// A value that is no secret.
    pub(super) fn text(&self, template: &Template) -> Result<String> {
        Ok(self.vars.peek(template)?.expose_secret().trim().into())
    }

    pub(super) fn optional(&self, template: &Option<Template>) -> Result<Option<String>> {
        template.as_ref().map(|template| self.text(template)).transpose()
    }

    pub(super) fn path(&self, template: &Template) -> Result<PathBuf> {
        Ok(self.vars.path(&self.text(template)?))
    }

    pub(super) fn read(&self, template: &Template) -> Result<String> {
        let path = self.path(template)?;
        Ok(store::read_text(&path)?
            .ok_or_else(|| format!("the file {} does not exist", path.display()))?)
    }

    /// A GET of a URL that the user has named.
    pub(super) fn request(&self, url: &str) -> Result<Request> {
        let refused = |problem| {
            let shown = text::clip(url.split('?').next().unwrap_or(url), 100);
            Failure::failed(format!("{shown} is refused")).because(problem)
        };
        Ok(Request {
            channel: Channel::Auth,
            cause: Cause::of_server(&self.name),
            method: Method::GET,
            url: config::server_url(url).map_err(refused)?,
            headers: HeaderMap::from_iter([(
                header::ACCEPT,
                HeaderValue::from_static("application/json"),
            )]),
            body: Default::default(),
            addresses: Addresses::Any,
            forwarded_to: None,
        })
    }

    /// A GET of a URL that a server has named, which must not lead further in than the config does.
    pub(super) fn discovered(&self, url: &str) -> Result<Request> {
        let request = self.request(url)?;
        let host = Host::of(&request.url).ok_or(egress::Error::NotHttp)?;
        let others = self.remote.auth.iter().flat_map(config::Auth::urls);
        let others = others.filter_map(|url| Host::of(&self.vars.url(url)?));
        let configured: Vec<Host> = others.chain([self.host.clone()]).collect();
        let addresses = match configured.iter().any(|own| may_lead_inwards(own, &host))
            || self.egress.is_vouched_for(&host)
        {
            true => Addresses::Any,
            false if host.is_plainly_private() => {
                return Err(egress::Error::PrivateAddress(host).into());
            }
            false => Addresses::Public,
        };
        Ok(Request { addresses, ..request })
    }

    /// It follows no redirect.
    pub(super) async fn exchange(&self, request: Request) -> Result<Answer> {
        let host = Host::of(&request.url).ok_or(egress::Error::NotHttp)?;
        let silent = egress::Error::Silent { host: host.clone(), limit: PATIENCE };
        let answer = async {
            let response = self.egress.send(request).await?;
            let (status, redirect) = (response.status(), response.redirect());
            let body = text::decode(&response.bytes(LARGEST_ANSWER).await?).into_owned();
            Ok(Answer {
                host,
                status,
                redirect,
                json: serde_json::from_str(&body).unwrap_or_default(),
                body,
            })
        };
        tokio::time::timeout(PATIENCE, answer).await.map_err(|_| silent)?
    }
}

/// This machine may name any host but a link-local one, and a private network any other of its own.
fn may_lead_inwards(from: &Host, to: &Host) -> bool {
    let is_inside = from.is_loopback() || from.is_plainly_private() && !to.is_loopback();
    from == to || is_inside && !to.is_link_local()
}

impl Answer {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.json[field].as_str().filter(|text| !text.is_empty())
    }

    /// Whether it may go through later.
    pub fn is_passing(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    }

    /// Some servers write a number as text.
    pub fn seconds(&self, field: &str) -> Option<Duration> {
        let seconds = self.json[field].as_f64().or_else(|| self.text(field)?.parse().ok())?;
        Duration::try_from_secs_f64(seconds.min(1e9)).ok()
    }

    /// It quotes only the fields that explain, since the rest may hold a token.
    pub fn refusal(&self, of_what: &str) -> Error {
        let said = ["error", "error_description", "detail"]
            .into_iter()
            .filter_map(|field| self.text(field));
        let said: String =
            said.map(|text| format!(": {}", text::clip(&mask::apply(text), 200))).collect();
        format!("{} gave no {of_what} ({}){said}", self.host, self.status).into()
    }
}

pub(super) fn header_value(name: &HeaderName, value: &str) -> Result<HeaderValue> {
    let invalid =
        |_| format!("the value of its header {name} holds a line break or a control character");
    let mut value = HeaderValue::from_str(value.trim()).map_err(invalid)?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_is_inside_can_lead_inwards() {
        let leads = |from, to| {
            may_lead_inwards(&Host::of_authority(from).unwrap(), &Host::of_authority(to).unwrap())
        };
        for to in [
            "127.0.0.1:80",
            "localhost:443",
            "10.0.0.1:443",
            "[::ffff:10.0.0.1]:443",
            "sso.corp:443",
            "a.example:8443",
        ] {
            assert!(!leads("a.example:443", to), "{to}");
            assert!(leads("127.0.0.1:9", to), "{to}");
        }
        assert!(leads("10.0.0.2:443", "10.0.0.1:443") && !leads("10.0.0.2:443", "localhost:443"));
        assert!(
            !leads("127.0.0.1:9", "169.254.1.1:443") && !leads("10.0.0.2:443", "[fe80::1]:443")
        );
    }
}
