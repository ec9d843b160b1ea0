"""Starts and stops a Java server on loopback, whose settings, data and log are in one folder."""

import contextlib
import json
import secrets
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, NamedTuple

import psutil
from filelock import FileLock

from deploy.servers.java import ServerError, check_toolchain, classpath, java_program, run_checked

HOST = "127.0.0.1"

# Below the range that systems give to outgoing connections. A port in that range can be taken
# while its server restarts, even by a client that retries it and so connects to itself.
_PORTS = range(20_000, 32_768)
_handed_out: set[int] = set()

START_SECONDS = 180
STOP_SECONDS = 60
POLL_SECONDS = 0.1

# Two cores gain nothing from a concurrent collector. Without the IPv4 flag, Java listens on
# an IPv6 socket with a mapped address.
JVM_FLAGS = ("-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true")
# The optimising compiler takes a core for itself during a JVM's first minute.
QUICK_COMPILER = "-XX:TieredStopAtLevel=1"


class RunningServer(NamedTuple):
    """The process and port of a server that is running."""

    process: psutil.Process
    port: int


class Server(ABC):
    """A server in a folder. Any other object for that folder, in any process, can stop it."""

    name: ClassVar[str]
    jvm_flags: ClassVar[tuple[str, ...]]

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.folder = folder.resolve()
        self.log_file = self.folder / "server.log"
        self.pid_file = self.folder / "pid.json"
        self._marker_flag = f"-Dtxhound.server={self.folder}"
        running = self.running()
        self.port = port or (running.port if running else free_port())
        self._child: subprocess.Popen[bytes] | None = None

    def start(self, detach: bool = False) -> None:
        """Launch the server unless it already runs, and block until it answers.

        A detached server outlives its terminal. Any other gets the signals that are sent to the
        caller's process group, so an interrupted test run leaves none behind.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / "start.lock"):
            self.check()
            if self.running():
                self._wait_until_ready()
                return
            try:
                self._launch(detach)
                self._wait_until_ready()
            except BaseException:
                self.kill()
                raise

    def check(self) -> None:
        """Raise ServerError for anything that is sure to make `start` fail."""
        check_toolchain()
        running = self.running()
        if running and running.port != self.port:
            raise ServerError(f"{self.name} already runs on port {running.port}: stop it first")
        if not running and not is_free(self.port):
            raise ServerError(f"{self.name} cannot listen on {HOST}:{self.port}: the port is taken")

    def stop(self) -> None:
        """Ask the server to shut down, and kill it if it has not after STOP_SECONDS."""
        if running := self.running():
            with contextlib.suppress(psutil.NoSuchProcess):
                running.process.terminate()
            _wait_until_ended(running.process)
        self.kill()

    def kill(self) -> None:
        """End the server as a crash would, with SIGKILL."""
        if running := self.running():
            with contextlib.suppress(psutil.NoSuchProcess):
                running.process.kill()
            _wait_until_ended(running.process)
        if self._child:
            self._child.kill()
            self._child.wait()
        self.pid_file.unlink(missing_ok=True)

    def running(self) -> RunningServer | None:
        """Return the process in the pid file, unless it has ended or another has taken its id."""
        try:
            record = json.loads(self.pid_file.read_text(encoding="utf-8"))
            process = psutil.Process(record["pid"])
            return (
                RunningServer(process, record["port"])
                if self._marker_flag in process.cmdline()
                else None
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError, psutil.Error):
            return None

    @abstractmethod
    def answers(self) -> bool:
        """Return whether the server serves a real request. It may block for a few seconds."""

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Write what the server needs into the folder, and return its main class and arguments."""

    def _run_tool(
        self, purpose: str, arguments: list[str], secret: str | None, **variables: str
    ) -> None:
        # Java reads the arguments from a private file, which keeps them out of process lists.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self.folder) as file:
            file.write("\n".join(json.dumps(word, ensure_ascii=False) for word in arguments))
            file.flush()
            run_checked(purpose, self._java(QUICK_COMPILER, f"@{file.name}"), secret, **variables)

    def _java(self, *arguments: str) -> list[str]:
        return [java_program(), *JVM_FLAGS, "-cp", classpath(self.name), *arguments]

    def _launch(self, detach: bool) -> None:
        command = self._java(self._marker_flag, *self.jvm_flags, *self._prepare())
        with self.log_file.open("wb") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=detach,
            )
        write_private(self.pid_file, json.dumps({"pid": self._child.pid, "port": self.port}))

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not (is_listening(self.port) and self.answers()):
            time.sleep(POLL_SECONDS)
            if not self.running():
                raise ServerError(f"{self.name} ended as it started: see {self.log_file}")
            if time.monotonic() > deadline:
                raise ServerError(
                    f"{self.name} did not answer in {START_SECONDS} s: see {self.log_file}"
                )


def _wait_until_ended(process: psutil.Process) -> None:
    # Process.wait() would also wait for a parent to collect it, which a container's first
    # process may never do. A JVM's ports stay open until its last thread is gone.
    deadline = time.monotonic() + STOP_SECONDS
    with contextlib.suppress(psutil.NoSuchProcess):
        while time.monotonic() < deadline and process.is_running():
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
            time.sleep(POLL_SECONDS)


def free_port() -> int:
    """Return a port that is free now, and that no earlier call in this process returned."""
    while True:
        port = secrets.choice(_PORTS)
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        # As the servers do, so that the closed connections of an earlier run do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def write_private(path: Path, text: str) -> None:
    """Write a file atomically, so that only its owner can read it."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)


def read_or_create_password(path: Path) -> str:
    """Return the password in a file, and generate it the first time."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, secrets.token_hex(16))
    return path.read_text(encoding="utf-8").strip()
