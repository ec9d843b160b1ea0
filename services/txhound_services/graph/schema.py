"""The constraints, indexes and version of the stored format."""

from txhound.errors import InputError
from txhound_services.graph.connection import GraphConnection, Statement

FORMAT_VERSION = 1

# Every key starts with the stream and the chain, so that one seek finds all of either.
_DEFINITIONS = {
    "txhound_stream": "CONSTRAINT {} FOR (s:Stream) REQUIRE s.stream IS UNIQUE",
    "txhound_progress": "CONSTRAINT {} FOR (p:Progress) REQUIRE (p.stream, p.chain) IS UNIQUE",
    "txhound_address": (
        "CONSTRAINT {} FOR (a:Address) REQUIRE (a.stream, a.chain, a.address) IS UNIQUE"
    ),
    "txhound_alert": "CONSTRAINT {} FOR (f:Alert) REQUIRE (f.stream, f.chain, f.uid) IS UNIQUE",
    # A constraint here would double the cost of a write. Writers take a lock instead.
    "txhound_transfer": "INDEX {} FOR ()-[t:TRANSFER]-() ON (t.stream, t.chain, t.block, t.id)",
    "txhound_contract": "INDEX {} FOR (c:Contract) ON (c.stream, c.chain, c.contract_block)",
    "txhound_deployment": "INDEX {} FOR ()-[d:DEPLOYED]-() ON (d.stream, d.chain, d.block)",
    "txhound_revert": "INDEX {} FOR (r:Revert) ON (r.stream, r.chain, r.sequence)",
    "txhound_score": "INDEX {} FOR (a:Address) ON (a.stream, a.chain, a.score_block)",
    "txhound_contract_score": (
        "INDEX {} FOR (a:Address) ON (a.stream, a.chain, a.contract_score_block)"
    ),
}


def check_format(connection: GraphConnection, stream: str) -> None:
    """Raise InputError if a newer release wrote this stream's graph."""
    query = "MATCH (s:Stream {stream: $stream}) RETURN s.format_version AS version"
    for row in connection.read(Statement(query, {"stream": stream})):
        if row["version"] > FORMAT_VERSION:
            raise InputError(
                f"the graph of stream {stream} has format {row['version']}, and this release "
                f"reads up to {FORMAT_VERSION}: upgrade txhound, or use another stream"
            )


def install(connection: GraphConnection, stream: str) -> None:
    """Create the missing constraints and indexes, wait for them, and record the format version."""
    check_format(connection, stream)
    present = {
        (kind, row["name"])
        for kind in ("CONSTRAINT", "INDEX")
        for row in connection.read(Statement(f"SHOW {kind} YIELD name"))
    }
    for name, definition in _DEFINITIONS.items():
        if (definition.split()[0], name) not in present:
            connection.write(Statement("CREATE " + definition.format(f"{name} IF NOT EXISTS")))
    for name in _DEFINITIONS:
        connection.read(Statement("CALL db.awaitIndex($name, 300)", {"name": name}))
    connection.write(
        Statement(
            "MERGE (s:Stream {stream: $stream}) ON CREATE SET s.format_version = $version",
            {"stream": stream, "version": FORMAT_VERSION},
        )
    )
