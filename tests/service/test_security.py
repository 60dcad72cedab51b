"""TLS, SASL and ACLs, against a real broker that demands all three."""

import base64
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

import pytest
import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from oddsmith.embedded import EmbeddedKafka
from tests.service.clients import Client, until
from tests.service.workers import Service, clicks, trained_on

pytestmark = pytest.mark.kafka

PASSWORD, KEY_PASSWORD = "s3cret,pass=word", "k3y-s3cret"
LOGIN = "org.apache.kafka.common.security.{} required{};"


def write_identity(file, certificate, encryption):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    file.write_bytes(pem + certificate.cert_chain_pems[0].bytes())


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The broker, its operator's plain way in, and the settings of a client."""
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    write_identity(folder / "broker.pem", authority.issue_cert("127.0.0.1"), serialization.NoEncryption())
    locked = serialization.BestAvailableEncryption(KEY_PASSWORD.encode())
    write_identity(folder / "client.pem", authority.issue_cert("client.example"), locked)
    listener = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        # Kafka's own validator of unsigned tokens, which checks their scope and their expiry.
        "oauthbearer.sasl.jaas.config": LOGIN.format(
            "oauthbearer.OAuthBearerLoginModule",
            ' unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka"',
        ),
        "oauthbearer.connections.max.reauth.ms": 3_600_000,
        "plain.sasl.jaas.config": LOGIN.format("plain.PlainLoginModule", f' user_odd="{PASSWORD}"'),
        "scram-sha-256.sasl.jaas.config": LOGIN.format("scram.ScramLoginModule", ""),
        "scram-sha-512.sasl.jaas.config": LOGIN.format("scram.ScramLoginModule", ""),
    }
    overrides = {f"listener.name.client.{name}": value for name, value in listener.items()} | {
        "listener.security.protocol.map": "CLIENT:SASL_SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with EmbeddedKafka(folder / "kafka", overrides=overrides) as kafka:
        operator = Client(kafka.internal_address)
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            user = admin.UserScramCredentialUpsertion(
                "odd", admin.ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            operator.admin.alter_user_scram_credentials([user])["odd"].result()
        files = {"ssl_cafile": folder / "ca.pem", "ssl_certfile": folder / "client.pem"}
        yield kafka, operator, {"security_protocol": "SASL_SSL", "sasl_username": "odd", **files}


@pytest.fixture
def service(secured, tmp_path, monkeypatch):
    kafka, operator, settings = secured
    monkeypatch.setenv("ODDSMITH_SASL_PASSWORD", PASSWORD)
    monkeypatch.setenv("ODDSMITH_SSL_PASSWORD", KEY_PASSWORD)
    with Service(kafka.address, tmp_path, operator, log_level="debug", **settings) as service:
        yield service


def grant(service, but=None):
    """The ACLs of docs/kafka.md."""
    own, made = f"{service.name}.", ("CREATE", "DESCRIBE_CONFIGS")
    needed = [
        *(
            ("TOPIC", topic, each)
            for topic in (service.events, service.labels)
            for each in ("READ", "CREATE")
        ),
        *(("TOPIC", service.scored, each) for each in ("WRITE", *made)),
        *(("TOPIC", own, each) for each in ("READ", "WRITE", "DELETE", *made)),
        ("GROUP", own, "READ"),
        ("TRANSACTIONAL_ID", own, "WRITE"),
    ]
    patterns = admin.ResourcePatternType
    bindings = [
        admin.AclBinding(
            kind,
            name,
            patterns.PREFIXED if name == own else patterns.LITERAL,
            "User:odd",
            "*",
            operation,
            "ALLOW",
        )
        for kind, name, operation in needed
        if (kind, name, operation) != but
    ]
    for done in service.client.admin.create_acls(bindings).values():
        done.result()


def assert_discreet(text):
    assert "s3cret" not in text and "Traceback" not in text


def test_the_loop_runs_over_tls_and_sasl_with_the_documented_acls_and_tells_no_secret(service):
    grant(service)
    worker = service.start(sasl_mechanism="SCRAM-SHA-512", snapshot_every="64KB").ready()
    service.send(*clicks(0, 2000))
    worker.until(trained_on(2000))
    until(lambda: max(service.client.offsets(f"{service.name}.snapshots")) > 0)
    for mechanism in ("PLAIN", "SCRAM-SHA-256"):
        assert "live" in service.command("models", "list", f"--sasl-mechanism={mechanism}")
    assert_discreet(worker.get("/status") + worker.get("/metrics"))
    worker.stop()
    assert_discreet(worker.log.read_text())


class Issuer(BaseHTTPRequestHandler):
    """The token endpoint of an OAuth server."""

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        known = [*map(unquote_plus, login.split(":"))] == ["odd", PASSWORD]
        self.send_response(200 if known and form["grant_type"] == "client_credentials" else 401)
        self.end_headers()
        # The first must outlast a worker's start, at which a closed connection is an error.
        now, seconds = time.time(), 6 if self.server.tokens else 15
        claims = {"sub": "odd", "scope": form["scope"], "iat": now - 1, "exp": now + seconds}
        parts = (base64.urlsafe_b64encode(json.dumps(each).encode()) for each in ({"alg": "none"}, claims))
        self.server.tokens.append("".join(f"{part.decode().rstrip('=')}." for part in parts))
        self.wfile.write(json.dumps({"access_token": self.server.tokens[-1], "expires_in": seconds}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def tokens(service):
    """Those that have been issued. The service logs in with them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.tokens, url = [], f"http://127.0.0.1:{server.server_port}/token"
        service.settings |= {"sasl-mechanism": "OAUTHBEARER", "sasl-token-url": url, "sasl-scope": "kafka"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.tokens
        server.shutdown()


def test_scoring_outlasts_its_oauth_tokens(service, tokens):
    grant(service)
    worker = service.start(
        role="scorer", sasl_extensions="logicalCluster=lkc-1,identityPoolId=pool-2"
    ).ready()
    issued = len(tokens)
    until(lambda: len(tokens) >= issued + 2)
    service.send(clicks(0, 500)[0])
    assert sorted(record["id"] for record in service.scores(500)) == list(range(500))
    worker.stop()
    assert_discreet(worker.log.read_text())
    assert not any(token in worker.log.read_text() for token in tokens)


@pytest.mark.parametrize(
    ("argument", "secret", "message"),
    [
        (
            "--sasl-scope=kafka",
            "wrong-s3cret",
            "gave no token for the client 'odd': it answers with status 401",
        ),
        ("--sasl-scope=other", PASSWORD, "refused the token of 'odd'"),
    ],
)
def test_a_failed_oauth_login_is_one_line(service, tokens, argument, secret, message):
    environment = os.environ | {"ODDSMITH_SASL_PASSWORD": secret}
    (line,) = service.command("models", "list", argument, status=2, env=environment).splitlines()
    assert message in line
    assert_discreet(line)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ([], {"ODDSMITH_SASL_PASSWORD": "wrong-s3cret"}, "refused to log in 'odd' with PLAIN"),
        (["--sasl-mechanism=SCRAM-SHA-256"], {"ODDSMITH_SASL_PASSWORD": "wrong-s3cret"}, "refused to log in"),
        (["--ssl-cafile="], {}, "is not trusted"),
        ([], {"ODDSMITH_SSL_PASSWORD": "wrong-s3cret"}, "Cannot load the TLS files"),
        (["--ssl-certfile="], {}, "Cannot reach Kafka"),
    ],
)
def test_a_failed_login_is_one_line(service, arguments, environment, message):
    (line,) = service.command(
        "models", "list", *arguments, status=2, env=os.environ | environment
    ).splitlines()
    assert message in line
    assert_discreet(line)


@pytest.mark.parametrize(
    ("kind", "name", "operation", "words"),
    [
        ("TOPIC", "{}.", "CREATE", "topic {}.catalog"),
        ("TOPIC", "{}-events", "READ", "topic {}-events"),
        ("TOPIC", "{}-scored", "WRITE", "topic {}-scored"),
        ("GROUP", "{}.", "READ", "consumer group {}.scorer"),
        ("TRANSACTIONAL_ID", "{}.", "WRITE", "transactional id {}.scorer"),
    ],
)
def test_a_missing_permission_is_named(service, kind, name, operation, words):
    grant(service, but=(kind, name.format(service.name), operation))
    service.client.create(service.events)
    service.client.send(service.events, [{"id": 1}])
    worker = service.start(role="scorer", log_level="error")
    assert worker.process.wait(120) == 2, worker.log.read_text()
    (line,) = worker.log.read_text().splitlines()
    assert f"the user 'odd' no permission for the {words.format(service.name)}" in line


def test_without_leave_to_delete_it_runs_and_says_what_will_grow(service):
    grant(service, but=("TOPIC", f"{service.name}.", "DELETE"))
    worker = service.start(role="joiner")
    worker.until(lambda status: status["ready"] and f"{service.name}.observations" in status["untrimmed"])
    assert f"Cannot trim {service.name}.observations" in worker.log.read_text()
