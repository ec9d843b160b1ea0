"""The checks of `txhound doctor`. Each says what it found, what that costs, and how to mend it."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.labels.watch import named_watch_claims
from txhound.models.bundle import Bundle, load_bundle
from txhound.models.scorers import WalletScorer
from txhound.prices.token_lists import assets_of
from txhound.rules.registry import configured
from txhound.settings import Device, Settings
from txhound.sources.nodes.pool import NodePool
from txhound.sources.nodes.survey import NodeSurvey, survey
from txhound_services.api_store.database import check_server, database_url
from txhound_services.forwarder.check import check_destination
from txhound_services.graph.connection import GraphConnection, GraphUnavailableError, Statement
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.meters import gpu_handles
from txhound_services.kafka.topics import Topic

_GIGABYTE = 10**9
_LEAST_FREE_GIGABYTES = 1
_NODE_ATTEMPTS, _NODE_TIMEOUT_SECONDS = 3, 15
# A pruning node keeps 128 states, or 10,064. One that traces further back can outlast a weekend.
_DEEP_TRACE_BLOCKS = 20_000


class Verdict(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    """The result of one check. One that is ok has no cost and no remedy."""

    subject: str
    verdict: Verdict
    found: str
    cost: str = ""
    remedy: str = ""


def run_checks(settings: Settings, chain: Chain | None) -> Iterator[Check]:
    """Yield each result as it comes. Only servers that the settings name are contacted."""
    yield _attempt(
        "settings",
        partial(_read_settings, settings),
        cost="No command that runs the rules can start.",
        remedy="Correct the table or the file that is named here.",
    )
    yield from _models(settings)
    yield from _nodes(settings, chain)
    yield _kafka(settings)
    yield _neo4j(settings)
    if settings.api_database:
        yield _attempt(
            "API store",
            partial(_reach_store, settings),
            cost="The API and the console cannot start. Alerts go on.",
            remedy="Start the server, or correct api_database.",
        )
    yield _disk("state_dir", settings.state_dir, 2 * settings.state_gigabytes)
    if settings.temp_dir:
        yield _disk("temp_dir", settings.temp_dir, _LEAST_FREE_GIGABYTES)
    yield from _destinations(settings)


def _attempt(subject: str, check: Callable[[], str], *, cost: str, remedy: str) -> Check:
    try:
        return Check(subject, Verdict.OK, check())
    except (InputError, GraphUnavailableError) as error:
        return Check(subject, Verdict.FAILED, str(error), cost, remedy)


def _read_settings(settings: Settings) -> str:
    rules = sum(rule.is_enabled for rule in configured(settings.rules))
    watched = len(named_watch_claims(settings)) + len(settings.watch)
    for chain in NETWORKS:
        assets_of(chain, settings)
    for name, table in settings.lists.items():
        if table.file and not table.file.is_file():
            raise InputError(f"lists.{name} names no file", table.file)
    return f"from {settings.file or 'the environment'}: rules on: {rules}, watched: {watched}"


def _models(settings: Settings) -> Iterator[Check]:
    try:
        bundle = load_bundle(settings.model)
    except InputError as error:
        remedy = "Point the setting model at a whole bundle, or unset it for the one that ships."
        yield Check("models", Verdict.FAILED, str(error), "Nothing can be scanned.", remedy)
        return
    chains = ", ".join(bundle.manifest.validated_chains) or "no chain"
    yield Check("models", Verdict.OK, f"bundle {bundle.manifest.version}, validated on {chains}")
    yield _gpu(settings, bundle)


def _gpu(settings: Settings, bundle: Bundle) -> Check:
    remedy = 'Install onnxruntime-gpu with its CUDA and cuDNN, or set device = "cpu".'
    try:
        scorer = WalletScorer(bundle, settings.device, settings.vram_megabytes)
    except InputError as error:
        return Check("GPU", Verdict.FAILED, str(error), "No scorer can start.", remedy)
    found = f"the models run on {scorer.device}"
    if settings.device is Device.AUTO and scorer.used is Device.CPU and gpu_handles():
        cost = "The GPU stays idle. The alerts are the same."
        return Check("GPU", Verdict.WARNING, found, cost, remedy)
    return Check("GPU", Verdict.OK, found)


def _nodes(settings: Settings, chain: Chain | None) -> Iterator[Check]:
    if not settings.node:
        remedy = "Set TXHOUND_NODE."
        yield Check("node", Verdict.SKIPPED, "none is named", "Only files can be read.", remedy)
    impatient = {
        "node_attempts": min(settings.node_attempts, _NODE_ATTEMPTS),
        "node_timeout_seconds": min(settings.node_timeout_seconds, _NODE_TIMEOUT_SECONDS),
    }
    for number, url in enumerate(settings.node, 1):
        subject = f"node {number}"
        try:
            pool = NodePool(settings.model_copy(update={"node": (url,), **impatient}), chain)
            chain, found = pool.chain, survey(pool)
        except InputError as error:
            cost = (
                "follow gets no block from it, and does not start beside a node of another chain."
            )
            remedy = "Check that the node runs, and that its URL, key, plan and chain are right."
            yield Check(subject, Verdict.FAILED, str(error), cost, remedy)
            continue
        if complaint := found.head.clock_complaint():
            cost = "Alerts are of old blocks, and today's attacks are not seen."
            remedy = "Wait until the node has synced, or name another."
            yield Check(subject, Verdict.FAILED, f"{pool.names[0]}: {complaint}", cost, remedy)
        else:
            about = f"{pool.names[0]} is of {NETWORKS[chain].title}, at block {found.head.number}"
            yield Check(subject, Verdict.OK, about)
        yield _receipts(f"{subject} receipts", found)
        yield _history(f"{subject} history", found)
        yield _traces(f"{subject} traces", found, is_wanted=settings.traces)
        if settings.confirmations == "finalized" and not found.has_finalized:
            cost, remedy = "follow cannot start.", "Give confirmations a number."
            yield Check(subject, Verdict.FAILED, "it has no finalized block", cost, remedy)


def _receipts(subject: str, found: NodeSurvey) -> Check:
    remedy = "Use a node or a plan that has eth_getBlockReceipts."
    if not found.has_receipts:
        cost = "Failed transactions count as payments, which raises false alerts."
        return Check(subject, Verdict.WARNING, "it serves only logs", cost, remedy)
    if not found.has_block_receipts:
        cost = "Each block takes a call for every transaction, which uses up a quota quickly."
        return Check(subject, Verdict.WARNING, "it serves them only one by one", cost, remedy)
    return Check(subject, Verdict.OK, "it serves a block's receipts in one call")


def _history(subject: str, found: NodeSurvey) -> Check:
    if found.oldest_block <= 1:
        return Check(subject, Verdict.OK, "it has blocks and receipts from the first block")
    return Check(
        subject,
        Verdict.WARNING,
        f"it has blocks and receipts {_reach(found, found.oldest_block)}",
        "Nothing earlier can be backfilled, and follow stops if it falls further behind than that.",
        "Add a node that keeps all receipts as a spare, or backfill from files with replay.",
    )


def _traces(subject: str, found: NodeSurvey, *, is_wanted: bool) -> Check:
    if found.oldest_traced is None:
        cost = "Coins that contracts move, and contracts that they create, are not seen."
        return Check(
            subject,
            Verdict.FAILED if is_wanted else Verdict.SKIPPED,
            "it serves neither debug_traceBlockByHash nor trace_block",
            "follow --traces cannot get a block from it." if is_wanted else cost,
            "Use a node or a plan that has one of them, with --traces.",
        )
    reach = f"it has traces {_reach(found, found.oldest_traced)}"
    is_deep = found.oldest_traced <= max(found.head.number - _DEEP_TRACE_BLOCKS, 1)
    if is_deep or not is_wanted:
        return Check(subject, Verdict.OK, reach if is_wanted else f"{reach}, for --traces")
    cost = "follow --traces stops if it falls further behind than that, as after an outage."
    return Check(subject, Verdict.WARNING, reach, cost, "Add an archive node as a spare.")


def _reach(found: NodeSurvey, oldest: int) -> str:
    return f"from block {oldest}, {found.head.number - oldest:,} before its head"


def _kafka(settings: Settings) -> Check:
    if not settings.has_broker:
        cost = "follow runs the pipeline by itself, and no service can run."
        remedy = "Set TXHOUND_KAFKA_SERVERS."
        return Check("Kafka", Verdict.SKIPPED, "no broker is named", cost, remedy)

    def reach() -> str:
        count, stream = len(Broker(settings).existing_topics()), settings.stream
        found = f"{settings.kafka_servers} has {count} of the {len(Topic)} topics of {stream}"
        return found if count == len(Topic) else f"{found}, and the services will create the rest"

    remedy = "Start Kafka, or correct kafka_servers, kafka_security and the credentials."
    return _attempt("Kafka", reach, cost="No service runs, so no alert is raised.", remedy=remedy)


def _neo4j(settings: Settings) -> Check:
    cost = "There is no graph, and trace needs files. Alerts go on."
    if not any(name.startswith("neo4j_") for name in settings.model_fields_set):
        return Check("Neo4j", Verdict.SKIPPED, "none is named", cost, "Set TXHOUND_NEO4J_PASSWORD.")

    def reach() -> str:
        with closing(GraphConnection(settings)) as connection:
            connection.read(Statement("RETURN 1"))
        return (
            f"{settings.neo4j_uri} takes the login, and has the database {settings.neo4j_database}"
        )

    remedy = "Start Neo4j, or correct neo4j_uri, neo4j_database and the credentials."
    return _attempt("Neo4j", reach, cost=cost, remedy=remedy)


def _reach_store(settings: Settings) -> str:
    url = database_url(settings)
    if url.drivername == "sqlite":
        _free_gigabytes(Path(url.database or "").parent)
        return f"{url.database} can be written"
    check_server(url)
    return f"PostgreSQL at {url.host or 'its socket'} takes the login"


def _disk(setting: str, folder: Path, wanted_gigabytes: float) -> Check:
    subject, remedy = f"disk of {setting}", f"Free some space, or point {setting} at another disk."
    stops = "Whatever writes there stops, and alerts stop with it."
    try:
        free = _free_gigabytes(folder)
    except InputError as error:
        remedy = f"Let this account write there, or point {setting} at another folder."
        return Check(subject, Verdict.FAILED, str(error), stops, remedy)
    found = f"{folder} can be written, and has {free:,.1f} GB free"
    if free < _LEAST_FREE_GIGABYTES:
        return Check(subject, Verdict.FAILED, found, stops, remedy)
    if free < wanted_gigabytes:
        cost = (
            f"A chain's state may need {wanted_gigabytes:,.0f} GB, which is twice state_gigabytes. "
            "The disk could fill before anything is forgotten, and alerts would then stop."
        )
        return Check(subject, Verdict.WARNING, found, cost, f"{remedy} Or lower state_gigabytes.")
    return Check(subject, Verdict.OK, found)


def _free_gigabytes(folder: Path) -> float:
    """Return the room in a folder that may not exist yet. Raises InputError if it is read-only."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest):
            return shutil.disk_usage(nearest).free / _GIGABYTE
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", folder) from error


def _destinations(settings: Settings) -> Iterator[Check]:
    if not settings.destinations:
        cost = "Alerts are only printed, or put in the alert topic."
        remedy = "Add a table [destinations.NAME] to the settings."
        yield Check("destinations", Verdict.SKIPPED, "none is named", cost, remedy)
    for name, destination in settings.destinations.items():
        yield _attempt(
            f"destination {name}",
            partial(check_destination, name, destination, settings.rules),
            cost="It gets no alerts, and nobody is paged through it. They wait in Kafka.",
            remedy=f"Correct [destinations.{name}], and then try it with txhound send-test.",
        )
