"""Each kind of `auth`, judged by somebody else's code, in front of the official server on both transports."""

from __future__ import annotations

import contextlib
import html
import json
import re
import ssl
import subprocess
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator

import aauth
import certificate
from aauth_signing import parse_signature_key, verify_signature
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from peers import EVERYTHING, PACKAGES, Gateway, Request, Verdict, listening
from scripted import Json, Scratch

HTTP, SSE, ISSUER_PORT = 3201, 3202, 3203
ISSUER = f"http://127.0.0.1:{ISSUER_PORT}"
MACHINE = {"client_id": "machine", "client_secret": "a secret: 100% & more"}
PROVIDER = "https://provider.example"


def behind(request: Request) -> int:
    return HTTP if request.path.startswith("/mcp") else SSE


def browse(url: str) -> None:
    """Submits each form until a page has none."""
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    page = browser.open(url).read().decode()
    while action := re.search(r'<form[^>]* action="([^"]+)"', page):
        fields = dict(re.findall(r'<input[^>]* name="([^"]+)" value="([^"]*)"', page)) | {"login": "ada", "password": "x"}
        page = browser.open(html.unescape(action[1]), urllib.parse.urlencode(fields).encode()).read().decode()


def by_introspection(request: Request) -> Verdict:
    origin = f"http://{request.headers['host']}"
    if request.path == "/.well-known/oauth-protected-resource":
        return 200, {"resource": origin, "authorization_servers": [ISSUER], "scopes_supported": ["tools"]}
    token = request.headers.get("authorization", "none").removeprefix("Bearer ")
    with urllib.request.urlopen(f"{ISSUER}/token/introspection", urllib.parse.urlencode(MACHINE | {"token": token}).encode()) as answer:
        facts = json.load(answer)
    return behind(request) if (facts.get("aud"), facts.get("scope")) == (origin, "tools") else (401, "")


def by_botocore(keys: Credentials) -> Callable[[Request], Verdict]:
    def judge(request: Request) -> Verdict:
        given = dict(re.findall(r"(\w+)=([^,]+)", request.headers["authorization"]))
        signed = {name: request.headers[name] for name in given["SignedHeaders"].split(";")}
        again = AWSRequest(request.method, request.url, signed, request.body)
        again.context["timestamp"] = signed["x-amz-date"]
        signer = SigV4Auth(keys, "bedrock-agentcore", "eu-west-1")
        signature = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
        own = (signer.scope(again), signature, signer.payload(again), keys.token)
        is_right = own == (given["Credential"], given["Signature"], signed["x-amz-content-sha256"], signed.get("x-amz-security-token"))
        return behind(request) if is_right else (403, "bad signature")

    return judge


class Auth(Scratch):
    @classmethod
    def setUpClass(cls) -> None:
        servers = contextlib.ExitStack()
        cls.addClassCleanup(servers.close)
        servers.enter_context(listening([EVERYTHING, "streamableHttp"], HTTP))
        servers.enter_context(listening([EVERYTHING, "sse"], SSE))
        servers.enter_context(listening(["node", str(PACKAGES / "issuer.mjs")], ISSUER_PORT))

    def configure(self, url: str, auth: Json | None, transport: str = "http") -> None:
        entry = {"url": url, "transport": transport, "risk": "read_only", "auth": auth, "headers": {"X-Team": "blue"}}
        (self.scratch / "config.yaml").write_text(json.dumps({"mcp": {"servers": {"t": entry}}}))

    def each_transport(self, gateway: Gateway, auth: Json | None) -> Iterator[None]:
        for transport, path in [("http", "/mcp?qualifier=a%20b%3Ac&a="), ("sse", "/sse")]:
            self.configure(gateway.url + path, auth, transport)
            yield
        self.assertEqual({request.headers.get("x-team") for request in gateway.requests}, {"blue"})

    def assert_call(self, failure: str = "", **env: str) -> None:
        done = self.command("mcp", "call", "t", "echo", "message=grüße", **env)
        self.assertIn(failure or "Echo: grüße", done.stdout + done.stderr)
        self.assertEqual(done.returncode, 1 if failure else 0)

    def check_login(self, auth: Json | None) -> None:
        with Gateway(by_introspection) as gateway:
            for _ in self.each_transport(gateway, auth):
                self.assert_call("needs a login")
                weir = self.start("mcp", "login", "t")
                self.addCleanup(weir.kill)
                browse(next(line for line in weir.stderr or [] if line.startswith("http")).strip())
                self.assertIn("Logged in to t", self.finish(weir).stdout)
                self.assert_call()

                # The issuer takes a refresh token's second use for theft, and revokes everything.
                (login,) = (self.scratch / "home/.local/state/weir/logins").glob("*.jsonl")
                first = gateway.requests[-1].headers["authorization"]
                login.write_text(re.sub(r'"renew_at":"\d+', '"renew_at":"2001', login.read_text()))
                five = [self.start("mcp", "call", "t", "echo", "message=x") for _ in range(5)]
                self.assertEqual([self.finish(one).returncode for one in five], [0] * 5)
                self.assert_call()
                self.assertNotEqual(gateway.requests[-1].headers["authorization"], first)

                last = gateway.requests[-1]
                self.assertEqual(self.command("mcp", "logout", "t").returncode, 0)
                self.assertEqual(by_introspection(last), (401, ""))

    def test_code_flow_by_discovery(self) -> None:
        self.check_login(None)

    def test_device_flow(self) -> None:
        self.check_login({"kind": "oauth2", "grant": "device", "issuer": ISSUER})

    def test_client_credentials(self) -> None:
        with Gateway(by_introspection) as gateway:
            for _ in self.each_transport(gateway, {"kind": "oauth2", "grant": "client_credentials", "issuer": ISSUER} | MACHINE):
                self.assert_call()

    def test_a_public_server_cannot_lead_to_a_private_address(self) -> None:
        # On this namespace's loopback device, so it is public only by its number.
        public = "203.0.113.7"
        subprocess.run(["ip", "address", "replace", f"{public}/32", "dev", "lo"], check=True)
        key, cert = certificate.make(self.scratch, names=f"IP:{public}")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cert, key)

        def steer(request: Request) -> Verdict:
            return (200, {"resource": server.url, "authorization_servers": [private.url]}) if request.method == "GET" else (401, "")

        with Gateway(lambda _: (404, "")) as private, Gateway(steer, tls, public) as server:
            self.configure(server.url, None)
            self.assertIn("resolves to a private address", self.command("mcp", "login", "t", SSL_CERT_FILE=cert).stderr)
            self.assertEqual(private.requests, [])
            self.command("--allow-host", private.url.removeprefix("http://"), "mcp", "login", "t", SSL_CERT_FILE=cert)
            self.assertNotEqual(private.requests, [])

    def test_sigv4(self) -> None:
        keys = Credentials("AKIDSCRATCH", "scratch/Secret+1#2;3", "scratchSession1==")
        auth = {"kind": "aws", "region": "eu-west-1", "service": "bedrock-agentcore"}
        env = {"AWS_ACCESS_KEY_ID": keys.access_key, "AWS_SECRET_ACCESS_KEY": keys.secret_key, "AWS_SESSION_TOKEN": keys.token}
        (self.scratch / "home/.aws").mkdir()
        (self.scratch / "home/.aws/config").write_text("# mine\n[profile work]\nregion = eu-west-1\ns3 =\n  max_queue_size = 9\n")
        (self.scratch / "home/.aws/credentials").write_text(
            "[work]\r\n" + "".join(f"{name.lower()} = {value}\r\n" for name, value in env.items())
        )
        (self.scratch / "web-token").write_text("webIdentity1\n")

        def exchange(request: Request) -> Verdict:
            self.assertEqual(urllib.parse.parse_qs(request.body.decode())["WebIdentityToken"], ["webIdentity1"])
            fields = {
                "AccessKeyId": keys.access_key,
                "SecretAccessKey": keys.secret_key,
                "SessionToken": keys.token,
                "Expiration": "2999-01-01T00:00:00Z",
            }
            inside = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            return 200, f'<Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><Credentials>{inside}</Credentials></Response>'

        with Gateway(by_botocore(keys)) as gateway, Gateway(exchange) as sts:
            for _ in self.each_transport(gateway, auth):
                self.assert_call(**env)
                self.assert_call("bad signature", **env | {"AWS_SECRET_ACCESS_KEY": "other"})
                self.assert_call("no AWS keys")
                self.assert_call(
                    AWS_WEB_IDENTITY_TOKEN_FILE=str(self.scratch / "web-token"), AWS_ROLE_ARN="role", AWS_ENDPOINT_URL_STS=sts.url
                )
            self.assertEqual(len(sts.requests), 2)
            self.configure(f"{gateway.url}/mcp", auth | {"region": None, "profile": "work"})
            self.assert_call(AWS_ACCESS_KEY_ID="other", AWS_SECRET_ACCESS_KEY="other")
            # A path with escapes is signed doubly escaped. The server behind has no such path.
            self.configure(f"{gateway.url}/mcp/runtimes/arn%3Aaws%2Fx", auth)
            self.assert_call("404", **env)

    def test_mutual_tls(self) -> None:
        root, other_root = (certificate.make(self.scratch, name, names="") for name in ("root", "other"))
        key, cert = certificate.make(self.scratch, "client", "URI:spiffe://example.org/weir", root)
        stranger = certificate.make(self.scratch, "stranger", "URI:spiffe://example.org/weir", other_root)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*reversed(certificate.make(self.scratch, "server", "URI:spiffe://example.org/mcp", root)))
        tls.load_verify_locations(root[1])
        tls.verify_mode = ssl.CERT_REQUIRED
        auth = {
            "kind": "spiffe",
            "svid": "x509",
            "cert_file": cert,
            "key_file": key,
            "bundle_file": root[1],
            "server_id": "spiffe://example.org/mcp",
        }
        with Gateway(behind, tls) as gateway:
            for change, failure in [
                ({"server_id": None}, "give it as `server_id`"),
                ({"server_id": "spiffe://example.org/other"}, "but should be spiffe://example.org/other"),
                ({"bundle_file": other_root[1]}, "UnknownIssuer"),
                ({"key_file": stranger[0]}, "does not match"),
                ({"key_file": stranger[0], "cert_file": stranger[1]}, "not connected"),
            ]:
                self.configure(f"{gateway.url}/mcp", auth | change)
                self.assert_call(failure)
            self.assertEqual(gateway.requests, [])
            for _ in self.each_transport(gateway, auth):
                self.assert_call()

    def test_aauth(self) -> None:
        private, public = aauth.generate_ed25519_keypair()
        enrolled: list[Json] = []

        def provide(request: Request) -> Verdict:
            signature = [request.headers[name] for name in ("signature-input", "signature", "signature-key")]
            self.assertTrue(verify_signature(request.method, request.url, request.headers, request.body, *signature))
            key = parse_signature_key(signature[2])["params"]
            if request.path == "/enroll" and not enrolled and json.loads(request.body) == {"enrollment_token": "onceOnly1"}:
                enrolled.append(key)
            if key not in enrolled:
                return 403, {"error": "not_enrolled"}
            return 200, {
                "agent_token": aauth.create_agent_token(PROVIDER, "aauth:weir@provider.example", key, private, "1"),
                "expires_in": 600,
            }

        def verify(request: Request) -> Verdict:
            verifier = aauth.RequestVerifier(
                [request.headers["host"]],
                lambda issuer, document, kid: {"keys": [aauth.public_key_to_jwk(public, kid="1")]},
                resource_id="https://mcp.example",
                additional_signature_components=["content-digest"] if request.body else [],
            )
            verdict = verifier.verify_request(request.method, request.url, request.headers, request.body, require_identity=True)
            return behind(request) if verdict["valid"] else (401, verdict["error"])

        with Gateway(provide) as provider, Gateway(verify) as gateway:
            auth = {"kind": "aauth", "provider": provider.url, "key_file": "keys/agent.pem", "enroll_token": "${ONCE}"}
            self.configure(f"{gateway.url}/mcp", auth)
            self.assert_call("not_enrolled", ONCE="wrong")
            for _ in self.each_transport(gateway, auth):
                self.assert_call(ONCE="onceOnly1")
        key_file = self.scratch / "keys/agent.pem"
        self.assertEqual(key_file.stat().st_mode & 0o777, 0o600)
        subprocess.run(["openssl", "pkey", "-noout", "-in", key_file], check=True)
