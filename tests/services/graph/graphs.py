"""A fresh stream's graph on a real Neo4j, and the means to look into it."""

import uuid

from neo4j import GraphDatabase

from tests.chains import DAY, HOUR, a_chain, address
from tests.findings import a_finding
from txhound.alerts.ocsf import to_ocsf
from txhound.alerts.signal import RelatedToken
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound.settings import Settings
from txhound_services.graph.scores import TokenScore
from txhound_services.graph.store import GraphStore


def hex_of(name):
    return to_hex(address(name))


def fresh_settings(server, **changes):
    defaults = {
        "stream": f"graph-{uuid.uuid4().hex[:12]}",
        "neo4j_uri": server.uri,
        "neo4j_password": server.password,
    }
    return Settings(**defaults | changes)


def driver_for(settings):
    password = settings.neo4j_password.get_secret_value()
    return GraphDatabase.driver(
        settings.neo4j_uri,
        auth=(settings.neo4j_username, password),
        notifications_min_severity="OFF",
    )


def alert_of(finding, **roles):
    """Each of `roles` names one more address, as in `victim="alice"`."""
    alert = to_ocsf(finding, detected_at_ms=0, replay=True)
    alert["resources"] += [{"uid": hex_of(name), "labels": [role]} for role, name in roles.items()]
    return alert


def token_score(name, score, *related, block=1000):
    """It shares the most holders with the first of `related`, and has the same creator."""
    links = tuple(
        RelatedToken(hex_of(other), 0.5**place, len(related) + 1 - place, place == 1)
        for place, other in enumerate(related, 1)
    )
    return TokenScore(hex_of(name), block, score, links)


class Graph:
    def __init__(self, settings):
        self.settings = settings
        self.store = GraphStore(settings)
        self._driver = driver_for(settings)

    def close(self):
        self.store.close()
        self._driver.close()

    def write(self, chain_builder, chain=ETHEREUM):
        return self.store.write_blocks(chain, chain_builder.records())

    def score(self, name, score, block=1000, sequence=1):
        self.store.write_scores(ETHEREUM, sequence, [address(name)], [block], [score], "v1")

    def score_token(self, name, score, *related, block=1000, sequence=1, chain=ETHEREUM):
        scores = [token_score(name, score, *related, block=block)]
        self.store.write_token_scores(chain, sequence, scores, "v1")

    def query(self, cypher, **parameters):
        scope = {"stream": self.settings.stream, "chain": ETHEREUM}
        with self._driver.session() as session:
            return session.run(cypher, scope | parameters).data()

    def database_hits(self, cypher, **parameters):
        """The work that a statement does: a measure of cost that no clock disturbs."""
        scope = {"stream": self.settings.stream, "chain": ETHEREUM}
        with self._driver.session() as session:
            return _hits(session.run(f"PROFILE {cypher}", scope | parameters).consume().profile)

    def node(self, name):
        """An address's properties and labels, or None."""
        rows = self.query(
            "MATCH (a:Address {stream: $stream, chain: $chain, address: $address}) "
            "RETURN a {.*, labels: labels(a)} AS node",
            address=hex_of(name),
        )
        return rows[0]["node"] if rows else None

    def transfers(self):
        rows = self.query(
            "MATCH (a)-[t:TRANSFER {stream: $stream, chain: $chain}]->(b) "
            "WHERE t.block IS NOT NULL AND t.id IS NOT NULL "
            "RETURN t {.*, from: a.address, to: b.address} AS t ORDER BY t.block, t.position"
        )
        return [row["t"] for row in rows]

    def contents(self):
        """Every address and alert with all that leaves it, in a form that streams can compare."""
        entries = []
        for label, key in (("Address", "address"), ("Alert", "uid")):
            for row in self.query(
                f"MATCH (n:{label} {{stream: $stream, chain: $chain}}) WHERE n.{key} IS NOT NULL "
                "RETURN n, labels(n) AS labels, "
                "[(n)-[r]->(m) | r {.*, type: type(r), to: m.address}] AS links"
            ):
                links = sorted(map(_text, row["links"]))
                entries.append((_text(row["n"]), sorted(row["labels"]), links))
        return sorted(entries)


def _hits(operator):
    return operator["dbHits"] + sum(map(_hits, operator.get("children", [])))


def _text(properties):
    return str(sorted((name, str(value)) for name, value in properties.items() if name != "stream"))


def write_theft(graph):
    """Victims pay a thief, who cashes out through two mules. A forger then imitates one victim."""
    chain = a_chain().pay("funder", "thief", 0.05)
    chain.later().pay("funder", None, 0, contract_address=address("token"))
    for victim, coins in (("alice", 4), ("bob", 1.5), ("carol", 7)):
        chain.later(HOUR).pay(victim, "thief", coins)
    chain.later(HOUR).pay("thief", "mule", 6).pay("thief", "runner", 3)
    chain.later(60).pay("thief", "mule", 3).later(60).pay("mule", "exchange", 8.9)
    chain.later(DAY).pay("runner", "exchange", 2).pay("runner", "thief", 0.5)
    chain.later().pay("alice", "token", 0).token("alice", "shop", 500)
    graph.write(chain.later().pay("forger", "token", 0).token("alice", "lookalike", 500))
    for name, score in (("thief", 0.97), ("mule", 0.81), ("alice", 0.02)):
        graph.score(name, score)
    graph.store.write_alerts([alert_of(a_finding(suspect=hex_of("thief")), victim="alice")])
