//! `weir serve`: runs automations without a terminal, and fires skills on HTTP requests.

use std::{convert::Infallible, net::Ipv4Addr, path::Path};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    egress::inbound,
    engine::{
        self, Conversation, EngineOptions, EnginePurpose, FiredSkill, MAX_PAYLOAD_BYTES, Setup,
        Signals, UserPresence,
    },
    error::{Error, Result},
    frontend::headless::{HeadlessDriver, OutputFormat, print_progress},
    render::Report,
    store,
    text::{self, mask},
};

const MIN_TOKEN_LENGTH: usize = 16;

/// The status and the message with which a request is rejected.
type HttpRejection = (StatusCode, String);

/// Serves on the loopback `port` until a signal stops weir.
pub async fn run(
    setup: Setup,
    options: &EngineOptions,
    port: u16,
    format: OutputFormat,
    signals: &Signals,
) -> Result<()> {
    if setup.config.automations.is_empty() && setup.config.hooks.is_empty() {
        return Err(Error::usage("there is nothing to serve")
            .hint(format!("Add `automations` to {}.", setup.config.source.path.display())));
    }
    let (conversation, events) =
        engine::start(setup, options, UserPresence::Unattended, EnginePurpose::Conversation)
            .await?;
    let mut driver = HeadlessDriver::new(&conversation, events, format, signals);
    let served = serve(&conversation, &mut driver, port, signals).await;
    driver.end_session().await;
    driver.close().await;
    served
}

async fn serve(
    conversation: &Conversation,
    driver: &mut HeadlessDriver<'_>,
    port: u16,
    signals: &Signals,
) -> Result<()> {
    let token_file = conversation.engine.dirs.state.join("serve-token");
    let token = token_digest(&token_file)?;
    let cannot_listen = |error| {
        let problem = format!("cannot listen on port {port}");
        Error::failed(problem).because(error).hint("Choose another with --port.")
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    print_progress(&Report::plain(format!(
        "Listening for POST http://{address}/api/skills/NAME/fire\nThe bearer token is in {}",
        token_file.display()
    )));

    conversation.project.listen_for_events();
    let requests = inbound::answer_until(&listener, async |request| {
        (response(fire(conversation, &token, request).await), None::<Infallible>)
    });
    let work = async {
        loop {
            while driver.run_next_and_print().await?.is_some() {}
            let more_work = conversation.engine.automation_queue.wait_for_work();
            if driver.drive(signals.stop.run_until_cancelled(more_work)).await.is_none() {
                return Ok(());
            }
        }
    };
    tokio::select! { done = work => done, never = requests => match never {} }
}

/// Returns the digest of the bearer token, and creates the token on the first start. Digests are
/// compared instead of tokens, so that the time taken reveals nothing about the token.
fn token_digest(path: &Path) -> Result<String> {
    store::create_private(path, text::hex(&text::random_bytes::<32>()).as_bytes())
        .map_err(|error| Error::io("write", path, error))?;
    let token = store::read_text(path)?.unwrap_or_default();
    if token.trim().len() < MIN_TOKEN_LENGTH {
        let problem = format!(
            "the token in {} is shorter than {MIN_TOKEN_LENGTH} characters",
            path.display()
        );
        return Err(Error::usage(problem).hint("Delete the file, and weir makes a new one."));
    }
    mask::remember("serve-token", &token);
    Ok(text::digest(token.trim()))
}

/// Checks a request's token, path, method and size, and fires the skill that it names.
async fn fire(
    conversation: &Conversation,
    token: &str,
    request: Request<Incoming>,
) -> Result<FiredSkill, HttpRejection> {
    let (head, body) = request.into_parts();
    let authorization = head.headers.get(header::AUTHORIZATION);
    let given = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    if !given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && text::digest(given.trim()) == token
    }) {
        return Err((StatusCode::UNAUTHORIZED, "send `Authorization: Bearer TOKEN`".into()));
    }
    let skill =
        head.uri.path().strip_prefix("/api/skills/").and_then(|rest| rest.strip_suffix("/fire"));
    let skill =
        skill.ok_or((StatusCode::NOT_FOUND, "the only path is /api/skills/NAME/fire".into()))?;
    if head.method != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "use POST".into()));
    }
    let too_large = |_| {
        let advice = format!("send a whole payload of up to {} KiB", MAX_PAYLOAD_BYTES >> 10);
        (StatusCode::PAYLOAD_TOO_LARGE, advice)
    };
    let payload =
        Limited::new(body, MAX_PAYLOAD_BYTES).collect().await.map_err(too_large)?.to_bytes();
    let skill = conversation.engine.config().skills.named(skill);
    let skill = skill.map_err(|error| (StatusCode::NOT_FOUND, error.to_string()))?;
    let fired = conversation.engine.fire(&skill, &text::decode(&payload));
    fired.map_err(|error| (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))
}

fn response(fired: Result<FiredSkill, HttpRejection>) -> Response<String> {
    let (status, body): (_, Value) = match fired {
        Ok(FiredSkill { events, posted }) => {
            let is_full = posted.dropped > 0;
            let status = if is_full { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::ACCEPTED };
            (status, json!({"events": events, "queued": posted.queued, "dropped": posted.dropped}))
        }
        Err((status, why)) => (status, json!({"error": why})),
    };
    let mut response = inbound::respond(status, "application/json", text::json_line(&body));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    } else if status == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
    }
    response
}
