"""Runs one Neo4j Community server that speaks only Bolt."""

from pathlib import Path

from neo4j import GraphDatabase
from neo4j.exceptions import AuthError, DriverError, Neo4jError

from deploy.servers.java import ServerError
from deploy.servers.server import HOST, Server, read_or_create_password

SETTINGS = {
    "server.default_listen_address": HOST,
    "server.default_advertised_address": HOST,
    "server.bolt.enabled": "true",
    "server.http.enabled": "false",
    "server.https.enabled": "false",
    "dbms.usage_report.enabled": "false",
    "server.bolt.telemetry.enabled": "false",
    "server.memory.pagecache.size": "512m",
    # By default a shutdown idles for 10 seconds.
    "internal.dbms.bolt.netty_server_shutdown_quiet_period": "0",
    # The defaults reserve 256 MB for each database at once, and keep up to 2 GB of old logs.
    "db.tx_log.preallocate": "false",
    "db.tx_log.rotation.retention_policy": "keep_none",
}
OPEN_PACKAGES = ("java.nio", "java.io", "sun.nio.ch")


class Neo4j(Server):
    """A Neo4j server whose one user has a generated password, which is kept in the folder."""

    name = "Neo4j"
    # The optimising compiler stays on: without it, writes run at less than half the speed.
    jvm_flags = (
        "-Xms1g",
        "-Xmx2g",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPEN_PACKAGES),
    )
    username = "neo4j"

    def __init__(self, folder: Path, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.uri = f"bolt://{HOST}:{self.port}"
        self._password_file = self.folder / "password"

    @property
    def password(self) -> str:
        return read_or_create_password(self._password_file)

    def answers(self) -> bool:
        try:
            with (
                GraphDatabase.driver(self.uri, auth=(self.username, self.password)) as driver,
                driver.session(database="neo4j") as session,
            ):
                session.run("RETURN 1").consume()
        except AuthError as error:
            raise ServerError(f"Neo4j refuses the password in {self._password_file}") from error
        except (DriverError, Neo4jError):
            return False
        return True

    def _prepare(self) -> list[str]:
        config = self.folder / "conf"
        config.mkdir(exist_ok=True)
        settings = SETTINGS | {"server.bolt.listen_address": f"{HOST}:{self.port}"}
        lines = (f"{name}={value}\n" for name, value in settings.items())
        (config / "neo4j.conf").write_text("".join(lines), encoding="utf-8")
        if not (self.folder / "data" / "dbms" / "auth.ini").exists():
            command = ["org.neo4j.cli.AdminTool", "dbms", "set-initial-password", self.password]
            home = {"NEO4J_HOME": str(self.folder), "NEO4J_CONF": str(config)}
            self._run_tool("set Neo4j's password", command, self.password, **home)
        entry_point = "org.neo4j.server.CommunityEntryPoint"
        return [entry_point, f"--home-dir={self.folder}", f"--config-dir={config}"]
