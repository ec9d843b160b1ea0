"""Runs one Apache Kafka broker that is its own KRaft controller."""

import json
import secrets
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from deploy.servers.java import java_program, run_checked
from deploy.servers.server import (
    HOST,
    QUICK_COMPILER,
    Server,
    free_port,
    read_or_create_password,
    write_private,
)

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "2",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    # After a crash the controller refuses the broker until its old session has expired.
    "broker.session.timeout.ms": "4000",
    "broker.heartbeat.interval.ms": "500",
    "num.network.threads": "2",
    "num.io.threads": "4",
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
}
LOGIN_MODULE = "org.apache.kafka.common.security.{} required {};"


class Kafka(Server):
    """A broker that listens without authentication at `address`.

    With `secure`, it also listens at `secure_address` for SASL (PLAIN or SCRAM-SHA-512) over TLS.
    SCRAM works only in a folder whose first start was secure.
    """

    name = "Kafka"
    jvm_flags = (
        QUICK_COMPILER,
        "-Xms256m",
        "-Xmx768m",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
    )
    username = "txhound"

    def __init__(self, folder: Path, port: int | None = None, secure: bool = False) -> None:
        super().__init__(folder, port)
        self.address = f"{HOST}:{self.port}"
        self.ca_file = self.folder / "ca.pem"
        self._password_file = self.folder / "password"
        self._secure_port = free_port() if secure else None

    @property
    def secure_address(self) -> str:
        if self._secure_port is None:
            raise ValueError("only a broker made with secure=True has a secure address")
        return f"{HOST}:{self._secure_port}"

    @property
    def password(self) -> str:
        return read_or_create_password(self._password_file)

    def answers(self) -> bool:
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        try:
            return bool(admin.list_topics(timeout=2).brokers)
        except KafkaException:
            return False

    def _prepare(self) -> list[str]:
        config = self.folder / "server.properties"
        lines = (f"{name}={_escaped(value)}\n" for name, value in self._settings().items())
        write_private(config, "".join(lines))
        if self._secure_port and not self.ca_file.exists():
            _make_certificate(self.folder / "keystore.p12", self._password_file, self.ca_file)
        if not (self.folder / "data" / "meta.properties").exists():
            self._format(config)
        return ["kafka.Kafka", str(config)]

    def _settings(self) -> dict[str, str]:
        controller = f"{HOST}:{free_port()}"
        listeners = f"PLAINTEXT://{self.address}"
        if self._secure_port:
            listeners += f",SASL_SSL://{self.secure_address}"
        return {
            **SETTINGS,
            **(self._security_settings() if self._secure_port else {}),
            "log.dirs": str(self.folder / "data"),
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
            ),
        }

    def _security_settings(self) -> dict[str, str]:
        user = f'user_{self.username}="{self.password}"'
        return {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": str(self.folder / "keystore.p12"),
            "ssl.keystore.password": self.password,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": LOGIN_MODULE.format(
                "plain.PlainLoginModule", user
            ),
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": LOGIN_MODULE.format(
                "scram.ScramLoginModule", ""
            ),
        }

    def _format(self, config: Path) -> None:
        cluster_id = f"txhound{secrets.token_hex(7)}A"  # 16 bytes in Base64
        arguments = ["kafka.tools.StorageTool", "format", "-c", str(config), "-t", cluster_id]
        password = self.password if self._secure_port else None
        if password:
            arguments += [
                "--add-scram",
                f"SCRAM-SHA-512=[name={self.username},password={password}]",
            ]
        self._run_tool("format Kafka's storage", arguments, password)


def _escaped(value: str) -> str:
    """Escape a value for a properties file, which Java reads as Latin-1 with UTF-16 escapes."""
    return json.dumps(value)[1:-1]


def _make_certificate(keystore: Path, password_file: Path, pem_file: Path) -> None:
    """Write a key to a PKCS12 keystore, then the self-signed certificate for clients to trust."""
    keystore.unlink(missing_ok=True)
    keytool = [java_program("keytool"), "-alias", "server", "-keystore", str(keystore)]
    keytool += ["-storetype", "PKCS12", "-storepass:file", str(password_file)]
    key = ["-keyalg", "EC", "-groupname", "secp256r1", "-validity", "3650"]
    subject = ["-dname", f"CN={HOST}", "-ext", f"SAN=ip:{HOST}"]
    run_checked("make a TLS key", [*keytool, "-genkeypair", *key, *subject])
    keystore.chmod(0o600)
    run_checked("export a certificate", [*keytool, "-exportcert", "-rfc", "-file", str(pem_file)])
