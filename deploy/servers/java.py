"""Finds Java, and fetches a server's jars with Maven."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

MIN_JAVA_VERSION = 17
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


class ServerError(Exception):
    """A server cannot be fetched or started. The message says why, and holds no secret."""


def java_program(name: str = "java") -> str:
    """Return the path of one of Java's programs. JAVA_HOME wins over PATH, as it does in Maven."""
    home = os.environ.get("JAVA_HOME")
    program = shutil.which(name, path=Path(home, "bin") if home else None)
    if program is None:
        place = f"under JAVA_HOME ({home})" if home else "on PATH"
        raise ServerError(f"Java {MIN_JAVA_VERSION} or later is needed, and no {name} is {place}")
    return program


def check_toolchain() -> None:
    """Check for Java and Maven, and raise a ServerError that names what to install."""
    java = java_program()
    version = _major_version(java)
    if version < MIN_JAVA_VERSION:
        found = f"is Java {version}" if version else "reports no version"
        raise ServerError(f"Java {MIN_JAVA_VERSION} or later is needed, and {java} {found}")
    if shutil.which("mvn") is None:
        raise ServerError("Maven is needed to fetch the servers, and no mvn is on PATH")


def classpath(server: str) -> str:
    """Return the jars that <server>.pom.xml names, after downloading any that are not cached."""
    pom = Path(__file__).with_name(f"{server.lower()}.pom.xml")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "txhound"
    jars = cache / f"{server.lower()}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(jars.with_suffix(".lock")):
        if not jars.is_dir():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                partial = Path(scratch, "jars")
                options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
                command = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), COPY_JARS]
                run_checked(f"fetch {server} with Maven", [*command, *options])
                partial.rename(jars)
    return str(jars / "*")


def run_checked(
    purpose: str, command: list[str], secret: str | None = None, **variables: str
) -> None:
    """Run a command. If it fails, raise ServerError with its first lines, without the secret."""
    result = subprocess.run(
        command,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        output = "\n".join((result.stdout + result.stderr).splitlines()[:10])
        raise ServerError(
            f"could not {purpose}:\n{output.replace(secret, '***') if secret else output}"
        )


@functools.cache
def _major_version(java: str) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(?:1\.)?(\d+)', banner)
    return int(match[1]) if match else 0
