//! `weir login` and `weir logout`, for providers of models.

use super::table::LoginArgs;
use crate::{
    auth::{LoginUi, Logout},
    config::{CHATGPT, Platform},
    engine::Conversation,
    error::Result,
    model,
    render::{Report, Tone},
};

const PLAN_NOTICE: &str = "Requests to chatgpt count against your ChatGPT plan. Manage that at \
    https://chatgpt.com/settings/usage";

/// Logs in to a provider, and says how to use it.
pub async fn log_in(conversation: &Conversation, args: &LoginArgs) -> Result<Report> {
    let (report, platform) = log_in_to_provider(conversation, args).await?;
    let config = conversation.engine.config();
    let Some(default) = CHATGPT.default_model().filter(|_| platform == Some(Platform::ChatGpt))
    else {
        return Ok(report);
    };
    let next_step = match &config.model {
        Some(model) if model.provider == CHATGPT.name => format!("weir uses {model}."),
        None if config.providers.is_empty() => {
            format!("weir now uses {default}, unless you name another model.")
        }
        _ => format!("To use it, pass --model {default}, or set that as `model` in your config."),
    };
    Ok(report.text(Tone::Plain, next_step))
}

/// Logs in to a provider. Returns the report of that, and the provider's platform.
pub(super) async fn log_in_to_provider(
    conversation: &Conversation,
    LoginArgs { provider, no_browser, new_account }: &LoginArgs,
) -> Result<(Report, Option<Platform>)> {
    let config = conversation.engine.config();
    let context = &conversation.tool_context;
    let settings = config.provider(provider)?;
    let platform = settings.platform;
    let ui =
        LoginUi { ask: &context.ask, opens_browser: !no_browser, wants_new_account: *new_account };
    model::log_in(settings, &config, &context.egress, ui).await?;
    let mut report = Report::good(format!("Logged in to {provider}."));
    if platform == Some(Platform::ChatGpt) {
        report = report.text(Tone::Plain, PLAN_NOTICE);
    }
    Ok((report, platform))
}

/// Logs out of the provider with this name, or else of every provider. Returns the report, and
/// whether nothing failed.
pub async fn log_out(conversation: &Conversation, name: Option<&str>) -> Result<(Report, bool)> {
    let config = conversation.engine.config();
    let egress = &conversation.tool_context.egress;
    if let Some(name) = name {
        let done = model::log_out(config.provider(name)?, &config, egress).await?;
        return Ok((describe_logout(name, done), true));
    }
    let mut providers = vec![Ok(CHATGPT.provider())];
    for provider in &config.providers {
        if provider.has_login() && provider.platform != Some(Platform::ChatGpt) {
            providers.push(config.provider(&provider.name));
        }
    }
    let mut reports = Vec::new();
    let mut is_success = true;
    for provider in providers {
        let log_out = async {
            let provider = provider?;
            Ok((provider.name.clone(), model::log_out(provider, &config, egress).await?))
        };
        match log_out.await {
            Ok((_, Logout::NoLogin)) => {}
            Ok((name, done)) => reports.push(describe_logout(&name, done)),
            Err(error) => {
                is_success = false;
                reports.push(Report::or_error(Err(error)));
            }
        }
    }
    let report = reports.into_iter().reduce(Report::then);
    Ok((report.unwrap_or_else(|| Report::plain("There is no login to a provider.")), is_success))
}

/// Says what logging out of the server or provider with this name achieved.
pub(super) fn describe_logout(name: &str, done: Logout) -> Report {
    match done {
        Logout::Revoked => {
            Report::good(format!("Logged out of {name}, and its tokens are revoked."))
        }
        Logout::OnlyDeleted => Report::good(format!(
            "Logged out of {name}. Its tokens are deleted here, but weir has no way to revoke them."
        )),
        Logout::NoLogin => Report::plain(format!("There is no login to {name}.")),
    }
}
