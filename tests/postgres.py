"""Runs a PostgreSQL server on loopback, whose data is thrown away."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from deploy.servers.server import HOST, free_port

# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


class Postgres:
    def __init__(self, programs):
        self._programs, self._port, self.password = programs, free_port(), secrets.token_hex(8)

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="txhound-postgres-"))
        (self._folder / "password").write_text(self.password)
        if _USER:
            shutil.chown(self._folder, _USER)
        self._run("initdb", "-U", "txhound", "-A", "md5", "-E", "UTF8", "-N", "--pwfile=password")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h {HOST} -p {self._port} -k '' -F"
        self._run("pg_ctl", "start", "--wait", "--log=server.log", f"--options={options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        """Return the URL of an empty database."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def empty(self, url):
        with psycopg.connect(url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def _url(self, name):
        return f"postgresql://txhound:{self.password}@{HOST}:{self._port}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "--pgdata=data"]
        subprocess.run(command, cwd=self._folder, user=_USER, check=True, stdout=subprocess.DEVNULL)
