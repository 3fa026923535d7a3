//! The presets that need more than an API key: three cloud platforms, and a ChatGPT plan.

use secrecy::ExposeSecret;
use url::Url;

use super::{Auth, AwsProfile, Grant, OAuth, Provider, Template, Vars};
use crate::error::{Error, Result};

const AZURE_URLS: [&str; 2] = ["AZURE_OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT"];
const AZURE_KEY: &str = "AZURE_OPENAI_API_KEY";
const AZURE_TOKEN: &str = "AZURE_OPENAI_AD_TOKEN";

const BEDROCK_URL: &str = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL";
const BEDROCK_REGIONS: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const BEDROCK_KEY: &str = "AWS_BEARER_TOKEN_BEDROCK";
/// The part of Bedrock that speaks the vendors' own protocols.
const BEDROCK_SERVICE: &str = "bedrock-mantle";

const VERTEX_URL: &str = "ANTHROPIC_VERTEX_BASE_URL";
const VERTEX_PROJECTS: [&str; 2] = ["ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"];
const VERTEX_REGIONS: [&str; 2] = ["CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"];
/// Prints a token for the same credentials that Google's SDKs would find.
const VERTEX_TOKEN_COMMAND: &str = "gcloud auth application-default print-access-token";

/// A service that offers models under an account, with its own way to address and authenticate
/// requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    Azure,
    Bedrock,
    Vertex,
    /// OpenAI's API, paid for by the user's ChatGPT plan.
    ChatGpt,
}

impl Platform {
    /// Returns the `auth` with which a user logs in to it, if it has a login.
    pub(super) fn login(self) -> Option<Auth> {
        let settings = OAuth { grant: Grant::ChatGpt, ..OAuth::default() };
        (self == Self::ChatGpt).then(|| Auth::Oauth2(settings.into()))
    }

    /// Returns the variables that say where requests go, and under whose account.
    pub(super) fn address_variables(self) -> Vec<&'static str> {
        match self {
            Self::Azure => AZURE_URLS.into(),
            Self::Bedrock => [&[BEDROCK_URL][..], &BEDROCK_REGIONS].concat(),
            Self::Vertex => [&[VERTEX_URL][..], &VERTEX_PROJECTS, &VERTEX_REGIONS].concat(),
            Self::ChatGpt => Vec::new(),
        }
    }

    /// Gives the provider its address, and the platform's usual credential unless the config names
    /// another.
    pub(super) fn apply_variables(self, provider: &mut Provider, vars: &Vars) -> Result<()> {
        match self {
            Self::Azure => set_up_azure(provider, vars),
            Self::Bedrock => set_up_bedrock(provider, vars),
            Self::Vertex => set_up_vertex(provider, vars),
            Self::ChatGpt => Ok(()),
        }
    }
}

fn set_up_azure(provider: &mut Provider, vars: &Vars) -> Result<()> {
    let Some(name) = AZURE_URLS.into_iter().find(|name| vars.is_set(name)) else {
        return Err(Error::usage(
            "set AZURE_OPENAI_ENDPOINT to your resource's address, such as \
             https://NAME.openai.azure.com",
        ));
    };
    provider.url = Template::variable(name);
    provider.url = Template::literal(azure_api_url(provider.base_url(vars)?).as_str());
    if !provider.has_credential() {
        if vars.has_value(AZURE_TOKEN) {
            provider.bearer_token = Some(Template::variable(AZURE_TOKEN));
        } else {
            provider.api_key = Some(Template::variable(AZURE_KEY));
        }
    }
    Ok(())
}

/// Returns the URL of a resource's `v1` API. Azure's portal shows the resource's address in several
/// forms, some with the path and the version of an older API.
fn azure_api_url(mut address: Url) -> Url {
    let path = format!("{}/", address.path().trim_end_matches('/'));
    let before_api = path.rsplit_once("/openai/").map_or(path.as_str(), |(before, _)| before);
    address.set_path(&format!("{}/openai/v1", before_api.trim_end_matches('/')));
    address.set_query(None);
    address
}

fn set_up_bedrock(provider: &mut Provider, vars: &Vars) -> Result<()> {
    if !provider.has_credential() {
        if vars.has_value(BEDROCK_KEY) {
            provider.api_key = Some(Template::variable(BEDROCK_KEY));
        } else {
            let service = Template::literal(BEDROCK_SERVICE);
            provider.auth = Some(Auth::Aws { region: None, service, profile: None });
        }
    }
    let expand = |template: &Option<Template>| -> Result<Option<String>> {
        let value = template.as_ref().map(|template| vars.expand_unmasked(template)).transpose()?;
        Ok(value.map(|value| value.expose_secret().trim().to_owned()))
    };
    let (configured_region, profile) = match &provider.auth {
        Some(Auth::Aws { region, profile, .. }) => (expand(region)?, expand(profile)?),
        _ => (None, None),
    };
    let region = match configured_region {
        Some(region) => Some(region),
        None => first_identifier(&BEDROCK_REGIONS, vars)?,
    };
    let region = AwsProfile::read(profile)?.region(region)?;
    if let Some(Auth::Aws { region: signed_for, .. }) = &mut provider.auth {
        *signed_for = region.as_deref().map(Template::literal);
    }
    provider.url = if vars.is_set(BEDROCK_URL) {
        Template::variable(BEDROCK_URL)
    } else {
        let region = region.ok_or(Error::usage("set AWS_REGION, for example to us-east-1"))?;
        Template::literal(&format!("https://{BEDROCK_SERVICE}.{region}.api.aws/anthropic"))
    };
    Ok(())
}

fn set_up_vertex(provider: &mut Provider, vars: &Vars) -> Result<()> {
    let project = first_identifier(&VERTEX_PROJECTS, vars)?
        .ok_or(Error::usage("set GOOGLE_CLOUD_PROJECT to your project's id"))?;
    let region = first_identifier(&VERTEX_REGIONS, vars)?.unwrap_or_else(|| "global".into());
    if region.contains(['.', ':']) {
        return Err(Error::usage(format!("`{region}` is not a Google Cloud region")));
    }
    provider.url = match region.as_str() {
        _ if vars.is_set(VERTEX_URL) => Template::variable(VERTEX_URL),
        "global" => Template::literal("https://aiplatform.googleapis.com/v1"),
        "us" | "eu" => {
            Template::literal(&format!("https://aiplatform.{region}.rep.googleapis.com/v1"))
        }
        _ => Template::literal(&format!("https://{region}-aiplatform.googleapis.com/v1")),
    };
    let mut url = provider.base_url(vars)?;
    let root = url.path().trim_end_matches('/').to_owned();
    url.set_path(&format!(
        "{root}/projects/{project}/locations/{region}/publishers/anthropic/models"
    ));
    provider.url = Template::literal(url.as_str());
    if !provider.has_credential() {
        provider.api_key_command = Some(VERTEX_TOKEN_COMMAND.into());
    }
    Ok(())
}

/// Returns the value of the first of these variables that has one. It becomes part of a URL, so it
/// may contain only the characters of a region's or a project's name.
fn first_identifier(names: &[&str], vars: &Vars) -> Result<Option<String>> {
    for name in names.iter().filter(|name| vars.is_set(name)) {
        let value = vars.expand_unmasked(&Template::variable(name))?;
        let value = value.expose_secret().trim();
        if value.is_empty() {
            continue;
        }
        let is_identifier = value.starts_with(|c: char| c.is_ascii_alphanumeric())
            && value.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
        if !is_identifier {
            let problem = format!("{name} must be a plain name, with letters, digits and `-`");
            return Err(Error::usage(problem));
        }
        return Ok(Some(value.into()));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_an_azure_address_leads_to_the_v1_api() {
        for path in [
            "",
            "/openai",
            "/openai/v1/",
            "/openai/responses?api-version=2025-04-01-preview",
            "/openai/deployments/mine/chat/completions?api-version=2025-01-01",
        ] {
            let address = format!("https://openai.test{path}").parse().unwrap();
            assert_eq!(azure_api_url(address).as_str(), "https://openai.test/openai/v1");
        }
        let gateway = "https://gateway.test/team/".parse().unwrap();
        assert_eq!(azure_api_url(gateway).as_str(), "https://gateway.test/team/openai/v1");
    }
}
