//! `services`: a server's URL, credential, tags and widest tool list, stated once for every entry that leads there.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Endpoint, Remote, ReviewMode, Selection, Server, Tag, Vars, endpoint::read_endpoint};
use crate::{
    text,
    types::{Host, NamePattern},
    yaml::{Field, Table},
};

#[derive(Debug, Clone)]
pub struct Service {
    pub name: String,
    pub file: PathBuf,
    pub(super) remote: Remote,
    pub(super) vars: Arc<Vars>,
    tags: Vec<(NamePattern, Tag)>,
    allow: Option<Vec<NamePattern>>,
}

/// What binds every server, from the managed policy and then the user's config.
#[derive(Debug, Clone, Default)]
pub struct Services {
    all: Vec<Service>,
    /// The first file with `egress: closed`, and how many services there were by then. A later one adds none to those.
    closed: Option<(PathBuf, usize)>,
    pub(super) reviews_all: bool,
}

impl Services {
    /// Takes in the `services` of `file`, and the `egress` of its `policy`.
    pub(super) fn absorb(
        &mut self,
        file: &Path,
        section: Option<Field<'_>>,
        policy: &mut Table<'_>,
        vars: &Arc<Vars>,
    ) {
        for (name, field) in section.iter().flat_map(Field::entries) {
            if let Some(earlier) = self.all.iter().find(|service| service.name == name) {
                field.reject(format!(
                    "{} already has it; remove or rename this one",
                    earlier.file.display()
                ));
            }
            let mut table = field.table();
            let (endpoint, tags) = (
                read_endpoint(&field, &mut table, "transport", vars),
                Selection::read_tags(&mut table),
            );
            let allow = table.has("allow").then(|| table.list("allow"));
            table.finish();
            match endpoint {
                Some(Endpoint::Remote(remote)) => self.all.push(Service {
                    name: name.into(),
                    file: file.into(),
                    remote,
                    vars: vars.clone(),
                    tags,
                    allow,
                }),
                Some(Endpoint::Stdio(_)) => field.reject("a service has a `url`, and no `command`"),
                None => {}
            }
        }
        if policy.read("egress", |field| field.word(&[("open", false), ("closed", true)]))
            == Some(true)
        {
            self.closed.get_or_insert((file.into(), self.all.len()));
        }
    }

    /// What their credentials are read from, also where no entry uses them.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.all.iter().flat_map(|Service { remote, vars, .. }| {
            remote
                .templates()
                .into_iter()
                .flat_map(|template| vars.files_read_by(template))
                .chain(remote.auth_files(vars))
        })
    }

    pub fn closed_by(&self) -> Option<&Path> {
        self.closed.as_ref().map(|(file, _)| file.as_path())
    }

    /// The service that an entry names. The entry may then say nothing of where it is or how to sign in.
    pub(super) fn named(&self, name: &Field<'_>, entry: &mut Table<'_>) -> Option<&Service> {
        let wanted = name.text()?;
        for key in ["url", "transport", "type", "headers", "auth", "command"] {
            if let Some(field) = entry.take(key) {
                field.reject(format!("is stated by the service {wanted}; remove it"));
            }
        }
        let known: Vec<&str> = self.all.iter().map(|service| service.name.as_str()).collect();
        let advice = text::did_you_mean_or(wanted, &known, "add it under `services`");
        self.all
            .iter()
            .find(|service| service.name == wanted)
            .or_else(|| name.mistake(format!("there is no service `{wanted}`; {advice}")))
    }

    /// Gives `server` the tags and limits of each service that it leads to.
    pub(super) fn bind(&self, server: &mut Server, named: Option<&Service>, entry: &Field<'_>) {
        let url = match &server.endpoint {
            Endpoint::Remote(remote) => {
                server.vars.url(&remote.url).map(|url| (url, remote.url.files().next().is_none()))
            }
            Endpoint::Stdio(_) => None,
        };
        let is_named = |service: &Service| named.is_some_and(|named| named.name == service.name);
        let leads_to = |service: &Service| {
            is_named(service) || url.as_ref().is_some_and(|(url, _)| service.holds(url))
        };
        for service in self.all.iter().filter(|service| leads_to(service)) {
            let is_wider = |own: &&NamePattern| {
                service
                    .allow
                    .as_ref()
                    .is_some_and(|widest| !widest.iter().any(|one| one.covers(own)))
            };
            if let Some(wider) = server.tools.allow.iter().flatten().find(is_wider) {
                entry.reject(format!(
                    "its `allow` has `{wider}`, which the service {} does not; remove that",
                    service.name
                ));
            }
            server.tools.tags.extend_from_slice(&service.tags);
            server.tools.widest.extend(service.allow.clone());
            server.services.push((service.name.clone(), service.file.clone()));
        }
        // What a file holds can change before the server is dialed.
        let is_fixed = url.as_ref().is_some_and(|&(_, is_fixed)| is_fixed);
        if let Some((file, count)) = &self.closed
            && !self.all[..*count]
                .iter()
                .any(|service| is_named(service) || is_fixed && leads_to(service))
        {
            entry.reject(format!(
                "{} has `egress: closed`, and this is none of its services; remove it",
                file.display()
            ));
        }
        server.review = if self.reviews_all { ReviewMode::All } else { server.review };
    }
}

impl Service {
    /// Whether `url` is at or below its own, however that is spelled.
    fn holds(&self, url: &Url) -> bool {
        let steps = |url: &Url| {
            let path = percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase();
            Vec::from_iter(path.split('/').filter(|step| !step.is_empty()).map(String::from))
        };
        self.vars.url(&self.remote.url).is_some_and(|own| {
            Host::of(&own) == Host::of(url) && steps(url).starts_with(&steps(&own))
        })
    }
}
