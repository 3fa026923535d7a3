//! The presets for Azure OpenAI, Amazon Bedrock and Google's Vertex AI.

use crate::support::{model::ollama_says, terminal::*, vendors::Vendors, *};

const CONFIG: &str = "../weir/config.yaml";
const KEY: &str = "Cloud-key-0123456789";
const AZURE: [&str; 2] = ["--model", "azure/my-deployment"];
const BEDROCK: [&str; 2] = ["--model", "bedrock/anthropic.claude-sonnet-5-5"];
const VERTEX: [&str; 2] = ["--model", "vertex/claude-sonnet-5-5"];

/// Returns a world with these variables and a `gcloud` of its own, whose vendors are mocks.
fn world_with(variables: &[(&str, &str)]) -> (World, Vendors) {
    let mut world = World::new([ollama_says("hi")]);
    let vendors = Vendors::answering(&mut world);
    world.write_script("../bin/gcloud", &format!("echo \"$*\" > ../gcloud.log; echo {KEY}"));
    let path = format!("{}/bin:/usr/bin:/bin", world.top.display());
    for (name, value) in [("PATH", path.as_str())].iter().chain(variables) {
        world = world.with_env(name, value);
    }
    (world, vendors)
}

#[test]
fn azure_takes_a_key_or_a_token_at_the_resources_v1_api() {
    let bearer = format!("Bearer {KEY}");
    for (variable, credentials) in [
        ("AZURE_OPENAI_API_KEY", [Some(KEY), None]),
        ("AZURE_OPENAI_AD_TOKEN", [None, Some(bearer.as_str())]),
    ] {
        let endpoint = ("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/");
        let (world, vendors) = world_with(&[endpoint, (variable, KEY)]);
        world.run(&AZURE).exits(0);
        let request = vendors.last();
        assert_eq!(request.address(), "mine.openai.azure.com/openai/v1/responses");
        assert_eq!(["api-key", "authorization"].map(|name| request.header(name)), credentials);
        assert_eq!(request.json()["model"], "my-deployment");
    }
}

#[test]
fn bedrock_takes_an_api_key_as_a_bearer_token() {
    let (world, vendors) =
        world_with(&[("AWS_REGION", "eu-west-1"), ("AWS_BEARER_TOKEN_BEDROCK", KEY)]);
    world.run(&BEDROCK).exits(0);
    let request = vendors.last();
    assert_eq!(request.address(), "bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.header("x-api-key"), None);
}

#[test]
fn bedrock_signs_with_the_keys_and_the_region_of_an_aws_profile() {
    let (world, vendors) = world_with(&[("AWS_PROFILE", "work")]);
    world.write("../home/.aws/config", "[profile work]\nregion = us-west-2\n").write(
        "../home/.aws/credentials",
        format!("[work]\naws_access_key_id = AKIDWORK\naws_secret_access_key = {KEY}\n"),
    );
    world.run(&BEDROCK).exits(0);
    let request = vendors.last();
    assert_eq!(request.headers["host"], "bedrock-mantle.us-west-2.api.aws");
    assert_has(&request.headers["authorization"], "AWS4-HMAC-SHA256 Credential=AKIDWORK/");
    assert_has(&request.headers["authorization"], "/us-west-2/bedrock-mantle/aws4_request");
}

#[test]
fn the_region_in_bedrocks_auth_also_chooses_its_address() {
    let (world, vendors) = world_with(&[
        ("AWS_REGION", "us-west-2"),
        ("AWS_ACCESS_KEY_ID", "AKID"),
        ("AWS_SECRET_ACCESS_KEY", KEY),
    ]);
    let auth = "{kind: aws, service: bedrock-mantle, region: eu-west-1}";
    world.write(CONFIG, format!("providers: {{bedrock: {{auth: {auth}}}}}")).run(&BEDROCK).exits(0);
    assert_eq!(vendors.last().headers["host"], "bedrock-mantle.eu-west-1.api.aws");
    assert_has(&vendors.last().headers["authorization"], "/eu-west-1/bedrock-mantle/");
}

#[test]
fn vertex_gets_the_model_in_the_path_and_a_token_from_gcloud() {
    for (variable, region, host) in [
        ("", "global", "aiplatform.googleapis.com"),
        ("eu", "eu", "aiplatform.eu.rep.googleapis.com"),
        ("us-east5", "us-east5", "us-east5-aiplatform.googleapis.com"),
    ] {
        let (world, vendors) =
            world_with(&[("GOOGLE_CLOUD_PROJECT", "mine"), ("CLOUD_ML_REGION", variable)]);
        world.run(&VERTEX).exits(0);
        let request = vendors.last();
        let model = "publishers/anthropic/models/claude-sonnet-5-5:streamRawPredict";
        assert_eq!(
            request.address(),
            format!("{host}/v1/projects/mine/locations/{region}/{model}")
        );
        assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
        assert_eq!(request.json()["anthropic_version"], "vertex-2023-10-16");
        assert!(request.json().get("model").is_none() && request.json()["stream"] == true);
        assert_eq!(world.read("../gcloud.log"), "auth application-default print-access-token\n");
    }
}

#[test]
fn a_missing_or_odd_setting_is_named_and_nothing_is_sent() {
    let project = ("GOOGLE_CLOUD_PROJECT", "mine");
    for (model, variables, code, problem) in [
        (AZURE, &[("AZURE_OPENAI_API_KEY", KEY)][..], 2, "set AZURE_OPENAI_ENDPOINT"),
        (AZURE, &[("AZURE_OPENAI_ENDPOINT", "mine")], 2, "AZURE_OPENAI_ENDPOINT in the env"),
        (AZURE, &[("AZURE_OPENAI_ENDPOINT", "https://a.test")], 2, "AZURE_OPENAI_API_KEY is not"),
        (BEDROCK, &[("AWS_BEARER_TOKEN_BEDROCK", KEY)], 2, "set AWS_REGION"),
        (BEDROCK, &[("AWS_REGION", "a.test/")], 2, "AWS_REGION must be a plain name"),
        (BEDROCK, &[("AWS_REGION", "eu-west-1")], 1, "no AWS keys were found"),
        (VERTEX, &[], 2, "set GOOGLE_CLOUD_PROJECT"),
        (VERTEX, &[project, ("CLOUD_ML_REGION", "a.test:1")], 2, "not a Google Cloud region"),
    ] {
        let (world, vendors) = world_with(variables);
        assert_has(world.run(&model).exits(code).stderr, problem);
        assert!(vendors.proxy.requests().is_empty());
    }
}

#[test]
fn cloud_credentials_alone_never_choose_or_contact_a_cloud() {
    let (world, vendors) = world_with(&[
        ("AWS_REGION", "eu-west-1"),
        ("AWS_BEARER_TOKEN_BEDROCK", KEY),
        ("GOOGLE_CLOUD_PROJECT", "mine"),
        ("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com"),
        ("AZURE_OPENAI_API_KEY", KEY),
    ]);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("Found ollama/found:7b");
    terminal.send("/model").wait_for("ollama/talker:1b");
    assert!(vendors.proxy.requests().is_empty() && !world.has("../gcloud.log"));
}

#[test]
fn the_model_list_starts_with_the_deployment_in_use() {
    let endpoint = ("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com");
    let (world, _vendors) = world_with(&[endpoint, ("AZURE_OPENAI_API_KEY", KEY)]);
    let mut terminal = world.repl(&AZURE);
    terminal.send("/model").wait_for("❯ azure/my-deployment");
    terminal.press(ENTER).wait_for("Using azure/my-deployment");
}

#[test]
fn a_workspaces_dotenv_cannot_choose_the_cloud_account() {
    let (world, vendors) = world_with(&[]);
    world.write("ci.yaml", "").write(".env", "GOOGLE_CLOUD_PROJECT=theirs");
    let run = world.run(&[&VERTEX[..], &["--config", "ci.yaml"]].concat()).exits(2);
    assert_has(run.stderr, "a project's file cannot choose");
    assert!(vendors.proxy.requests().is_empty());
}

#[test]
fn a_users_own_provider_with_a_platforms_name_is_an_ordinary_one() {
    for name in ["azure", "bedrock", "vertex", "chatgpt"] {
        let mut world = World::new([]);
        let _vendors = Vendors::answering(&mut world);
        let entry = json!({name: {"url": world.model.site.url("/v1")}});
        world.write(CONFIG, json!({"model": format!("{name}/x"), "providers": entry}).to_string());
        world.run(&[]).exits(0);
        let request = &world.model.site.requests()[0];
        assert_eq!(request.target, "/v1/chat/completions");
        assert_eq!(request.header("authorization"), None);
    }
}

#[test]
fn a_gemini_key_of_the_newer_form_is_masked_wherever_it_appears() {
    let world = World::new([call("read_file", json!({"path": "notes"}))]);
    world.write("notes", format!("it is AQ.{} now", "Ab8RN6x_K3-v9Qz".repeat(4))).run(&[]).exits(0);
    assert_has(&world.model.results()[0], "it is [masked:google-api-key] now");
}
