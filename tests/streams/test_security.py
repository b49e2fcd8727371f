"""A worker against a real Kafka with TLS and SASL, and a real Redis with TLS and a password."""

import base64
import json
import os
import subprocess
import time

import pytest
import trustme
from confluent_kafka import Consumer, Producer, TopicPartition, admin
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from redis import Redis as Client

from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.redis import Redis
from purveyor.ops.servers.server import HOST, free_port
from tests.running import PURVEYOR
from tests.watching import fetch, link_of

PASSWORD, WRONG = "hush-right-password", "hush-wrong-password"

LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL"}
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
SHORT = {"sku": "A", "national_inv": 0, "lead_time": 8, "forecast_3_month": 900, "sales_3_month": 900}


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
    for name, identity in (("server", HOST), ("client", "client.example")):
        issued = authority.issue_cert(identity, key_type=trustme.KeyType.RSA)
        key = load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())  # the one form that Kafka reads
        (folder / f"{name}.key").write_bytes(pkcs8)
        (folder / f"{name}.crt").write_bytes(issued.cert_chain_pems[0].bytes())
        (folder / f"{name}.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    parts = {"alg": "none"}, {"sub": "purveyor", "exp": time.time() + 86_400}
    token = b".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    (folder / "token").write_bytes(token + b".\n")
    return folder


@pytest.fixture(scope="module")
def kafka(pems, tmp_path_factory):
    modules = "org.apache.kafka.common.security"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pems / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pems / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join((*MECHANISMS, "OAUTHBEARER")),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:purveyor",
        "ssl.principal.mapping.rules": "RULE:^.*$/purveyor/",
        # With no validator set, a broker takes unsigned tokens.
        "listener.name.login.oauthbearer.sasl.jaas.config": (
            f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.login.plain.sasl.jaas.config": (
            f'{modules}.plain.PlainLoginModule required user_purveyor="{PASSWORD}" user_narrow="{PASSWORD}";'
        ),
        "listener.name.login.scram-sha-256.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        "listener.name.login.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
    }
    server = Kafka(tmp_path_factory.mktemp("kafka"), properties, LISTENERS)
    server.format_arguments = [f"--add-scram={name}=[name=purveyor,password={PASSWORD}]" for name in MECHANISMS[1:]]
    yield server.start()
    server.kill()


@pytest.fixture(scope="module")
def redis(pems, tmp_path_factory):
    options = {
        "tls-port": free_port(),
        "tls-cert-file": pems / "server.crt",
        "tls-key-file": pems / "server.key",
        "tls-auth-clients": "no",
    }
    with Redis(tmp_path_factory.mktemp("redis"), options) as server:
        yield server


@pytest.fixture
def environment(kafka, redis, pems, tmp_path):
    """Makes a command's variables. Names that end in `_file` are of files in `pems`."""

    def make(listener, redis_password=redis.password, redis_ca="ca.pem", host=HOST, **security):
        security = {"ca_file": "ca.pem", **security}
        redis_address = f"{HOST}:{redis.options['tls-port']}"
        return os.environ | {
            "PURVEYOR_KAFKA": f"{host}:{kafka.ports[listener]}",
            "PURVEYOR_REDIS": f"rediss://:{redis_password}@{redis_address}/0?ssl_ca_certs={pems / redis_ca}",
            "PURVEYOR_PREFIX": f"{tmp_path.name}.",
            "PURVEYOR_PARTITIONS": "1",
            "PURVEYOR_WEB_PORT": "0",
            **{
                f"PURVEYOR_KAFKA_SECURITY__{name.upper()}": str(pems / value if name.endswith("_file") else value)
                for name, value in security.items()
            },
        }

    return make


def assert_no_secret(text, redis):
    assert not [secret for secret in (PASSWORD, WRONG, redis.password, "PRIVATE KEY") if secret in text]


@pytest.mark.parametrize(
    "access",
    [
        {"listener": "TLS"},
        {"listener": "MUTUAL", "cert_file": "client.crt", "key_file": "client.key"},
        *(
            {"listener": "LOGIN", "mechanism": name, "username": "purveyor", "password": PASSWORD}
            for name in MECHANISMS
        ),
        {"listener": "LOGIN", "token_file": "token"},
    ],
    ids=lambda access: access.get("mechanism", access["listener"]),
)
def test_a_worker_answers(access, environment, kafka, redis, tmp_path):
    variables = environment(**access) | {"PURVEYOR_LOG_LEVEL": "debug"}
    snapshots, alerts = (variables["PURVEYOR_PREFIX"] + name for name in ("inventory-snapshots", "backorder-alerts"))
    producer = Producer({"bootstrap.servers": kafka.address})
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "test", "enable.auto.commit": False})
    worker = Child("The worker", [*PURVEYOR, "worker"], log=tmp_path / "log", environment=variables)
    received = []
    try:
        worker.wait_until(lambda: {snapshots, alerts} <= set(producer.list_topics(timeout=10).topics), 60)
        producer.produce(snapshots, json.dumps(SHORT))
        assert producer.flush(30) == 0
        consumer.assign([TopicPartition(alerts, 0, 0)])
        worker.wait_until(lambda: received.extend(consumer.consume(1, 0.1)) or bool(received), 60)
    finally:
        consumer.close()
        worker.terminate()
        worker.wait()
    assert json.loads(received[0].value()).items() >= {"sku": "A", "status": "firing"}.items()
    assert worker.status == 0
    assert_no_secret(worker.log.read_text(), redis)


@pytest.mark.parametrize(
    ("access", "told"),
    [
        ({"listener": "LOGIN", "username": "purveyor", "password": WRONG}, ("Kafka", "login")),
        (
            {"listener": "LOGIN", "mechanism": "SCRAM-SHA-512", "username": "purveyor", "password": WRONG},
            ("Kafka", "login"),
        ),
        ({"listener": "LOGIN", "username": "narrow", "password": PASSWORD}, ("Kafka refused access", "orders")),
        ({"listener": "TLS", "ca_file": "stranger.pem"}, ("Kafka", "certificate")),
        ({"listener": "TLS", "host": "localhost"}, ("Kafka", "certificate")),
        ({"listener": "TLS", "ca_file": "client.key"}, ("kafka_security",)),
        ({"listener": "TLS", "redis_password": WRONG}, ("Redis", "password")),
        ({"listener": "TLS", "redis_ca": "stranger.pem"}, ("Redis", "certificate")),
    ],
    ids=[
        "plain",
        "scram",
        "no-rights",
        "untrusted",
        "other-name",
        "not-a-certificate",
        "redis-password",
        "redis-untrusted",
    ],
)
def test_a_refusal_ends_the_worker_with_its_cause(access, told, environment, redis):
    result = subprocess.run(
        [*PURVEYOR, "worker"], env=environment(**access), capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert all(word in result.stderr.splitlines()[-1] for word in told), result.stderr
    assert_no_secret(result.stdout + result.stderr, redis)


def allow(kafka, resource, name, *operations):
    rules = [
        admin.AclBinding(resource, name, "PREFIXED", "User:narrow", "*", operation, "ALLOW") for operation in operations
    ]
    client = admin.AdminClient({"bootstrap.servers": kafka.address})
    for created in client.create_acls(rules).values():
        created.result()


def test_the_rights_in_the_manual_are_enough(environment, kafka, redis, tmp_path):
    variables = environment("LOGIN", username="narrow", password=PASSWORD)
    prefix = variables["PURVEYOR_PREFIX"]
    rights = "on", f">{PASSWORD}", f"~{prefix}*", "+@all", "-@dangerous"
    Client.from_url(redis.url).execute_command("ACL", "SETUSER", "narrow", *rights)
    variables["PURVEYOR_REDIS"] = f"redis://narrow:{PASSWORD}@{HOST}:{redis.port}/0"

    def run(*arguments):
        done = subprocess.run([*PURVEYOR, *arguments], env=variables, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    client = admin.AdminClient({"bootstrap.servers": kafka.address})
    client.create_topics([admin.NewTopic(topic := prefix + "inventory-snapshots", 1)])[topic].result()
    allow(kafka, "TOPIC", topic, "WRITE")
    (file := tmp_path / "stock.jsonl").write_text(json.dumps(SHORT))
    run("publish", "inventory-snapshots", str(file))

    allow(kafka, "TOPIC", prefix, "READ", "WRITE", "CREATE")
    allow(kafka, "GROUP", prefix, "READ")
    worker = Child("The worker", [*PURVEYOR, "worker"], log=tmp_path / "log", environment=variables)
    try:
        worker.wait_until(lambda: Client.from_url(redis.url).keys(f"{prefix}*alerts:open"), 90)
        run("forget", "buyer", "nobody")
    finally:
        worker.kill()


def test_the_dashboard_reads_servers_with_logins(environment, redis, tmp_path):
    variables = environment("LOGIN", username="purveyor", password=PASSWORD)
    dashboard = Child("The dashboard", [*PURVEYOR, "dashboard"], log=tmp_path / "log", environment=variables)
    try:
        api = link_of(dashboard) + "api/"
        dashboard.wait_until(lambda: fetch(api + "item/changes?sku=A")[0] == 200, 60)  # once it has made the topics
        paths = "status", "alerts", "item?sku=A", "shortlists", "dead-letters?search=A"
        replies = {path: fetch(api + path)[::2] for path in paths}
    finally:
        dashboard.kill()
    assert {status for status, _ in replies.values()} == {200}, replies
    assert replies["status"][1]["servers"] == dict.fromkeys(["kafka", "redis", "store"])
    assert_no_secret(str(replies) + dashboard.log.read_text(), redis)
