"""A TCP relay on loopback that fails on demand, so that the shared Neo4j can stay up."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, server_port):
        self.silent = False
        self.statements_until_cut = None
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.uri = f"bolt://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for end in self._sockets:
            _hang_up(end)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(65_536):
                # Not the driver's checks of liveness, which mend a cut by themselves.
                if self.statements_until_cut is not None and b"$stream" in data:
                    self.statements_until_cut -= 1
                    if self.statements_until_cut < 0:
                        self.statements_until_cut = None
                        break
                if not self.silent:
                    target.sendall(data)
        _hang_up(source)
        _hang_up(target)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
