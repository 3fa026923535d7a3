//! `weir serve`: automations with no terminal, and a way to fire a skill from outside.

use std::{convert::Infallible, net::Ipv4Addr, path::Path};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    egress::inbound,
    engine::{
        self, Conversation, Fired, LARGEST_PAYLOAD, Options, Presence, Purpose, Setup, Signals,
    },
    error::{Error, Result},
    frontend::headless::{Driver, Format, progress},
    render::{Report, Tone},
    store,
    text::{self, mask},
};

const SHORTEST_TOKEN: usize = 16;

type Refusal = (StatusCode, String);

pub async fn run(
    setup: Setup,
    options: &Options,
    port: u16,
    format: Format,
    signals: &Signals,
) -> Result<()> {
    if setup.config.automations.is_empty() && setup.config.hooks.is_empty() {
        return Err(Error::usage("there is nothing to serve")
            .hint(format!("Add `automations` to {}.", setup.config.source.path.display())));
    }
    let (conversation, events) =
        engine::start(setup, options, Presence::Unattended, Purpose::Conversation).await?;
    let mut driver = Driver::new(&conversation, events, format, signals);
    let served = serve(&conversation, &mut driver, port, signals).await;
    driver.wind_up().await;
    driver.close().await;
    served
}

async fn serve(
    conversation: &Conversation,
    driver: &mut Driver<'_>,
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
    let (address, file) = (listener.local_addr().map_err(cannot_listen)?, token_file.display());
    progress(&Report::of(
        Tone::Plain,
        format!(
            "Listening for POST http://{address}/api/skills/NAME/fire\nThe bearer token is in {file}"
        ),
    ));

    let requests = inbound::answer_until(&listener, async |request| {
        (response(fire(conversation, &token, request).await), None::<Infallible>)
    });
    let work = async {
        loop {
            while driver.attend_and_deliver().await?.is_some() {}
            if driver
                .drive(signals.stop.run_until_cancelled(conversation.engine.agenda.wait_for_work()))
                .await
                .is_none()
            {
                return Ok(());
            }
        }
    };
    tokio::select! { done = work => done, never = requests => match never {} }
}

/// The first start makes the token. Digests are compared, so the time taken tells nothing of it.
fn token_digest(path: &Path) -> Result<String> {
    store::create_private(path, text::hex(&text::random::<32>()).as_bytes())
        .map_err(|error| Error::io("write", path, error))?;
    let token = store::read_text(path)?.unwrap_or_default();
    if token.trim().len() < SHORTEST_TOKEN {
        let problem =
            format!("the token in {} is shorter than {SHORTEST_TOKEN} characters", path.display());
        return Err(Error::usage(problem).hint("Delete the file, and weir makes a new one."));
    }
    mask::remember("serve-token", &token);
    Ok(text::digest(token.trim()))
}

async fn fire(
    conversation: &Conversation,
    token: &str,
    request: Request<Incoming>,
) -> Result<Fired, Refusal> {
    let (head, body) = request.into_parts();
    let given = head
        .headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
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
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("send a whole payload of up to {} KiB", LARGEST_PAYLOAD >> 10),
        )
    };
    let payload =
        Limited::new(body, LARGEST_PAYLOAD).collect().await.map_err(too_large)?.to_bytes();
    let skill = conversation
        .engine
        .config()
        .skills
        .named(skill)
        .map_err(|error| (StatusCode::NOT_FOUND, error.to_string()))?;
    conversation
        .engine
        .fire(&skill, &text::decode(&payload))
        .map_err(|error| (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))
}

fn response(fired: Result<Fired, Refusal>) -> Response<String> {
    let (status, body): (_, Value) = match fired {
        Ok(Fired { events, posted }) => {
            let status = if posted.dropped > 0 {
                StatusCode::TOO_MANY_REQUESTS
            } else {
                StatusCode::ACCEPTED
            };
            (status, json!({"events": events, "queued": posted.queued, "dropped": posted.dropped}))
        }
        Err((status, why)) => (status, json!({"error": why})),
    };
    let mut response = inbound::respond(status, "application/json", text::json_line(&body));
    response.headers_mut().extend(match status {
        StatusCode::UNAUTHORIZED => {
            Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
        }
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, HeaderValue::from_static("POST"))),
        _ => None,
    });
    response
}
