"""Traces funds through files, with the same result as through a graph of the same blocks."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from txhound.alerts.finding import Finding
from txhound.alerts.signal import Role
from txhound.analysis.trace.results import AlertMention, Trace, TracedAddress, TraceRequest
from txhound.analysis.trace.walk import follow_funds
from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.columns import addresses_of
from txhound.chain.networks import ETHEREUM, NETWORKS, Chain
from txhound.chain.records import ChainBatch
from txhound.chain.transfers import (
    Transfer,
    TransferKind,
    contracts_in,
    transfer_table,
    unpack_transfers,
)
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.scan_job import ScanJob
from txhound.settings import Settings
from txhound.sources.source import Source

_ROWS_PER_FILE = 200_000


def trace_history(
    source: Source,
    chain: Chain | None,
    request: TraceRequest,
    settings: Settings,
    labels: Sequence[Label],
) -> Trace:
    """Trace funds, and scan the history for the scores and alerts of the addresses reached."""
    with tempfile.TemporaryDirectory(dir=settings.temp_dir) as folder:
        ledger = _FileLedger(
            source, chain or source.chain or ETHEREUM, Path(folder), settings, labels
        )
        for address in filter(None, [request.address, request.token]):
            if not ledger.has(from_hex(address)):
                raise InputError(
                    f"{address} has no transfer in these files. That does not make it clean"
                )
        return follow_funds(ledger, request, settings, labels)


class _FileLedger:
    """A `Ledger` over a history. Its transfers wait in a folder, as they may not fit in memory."""

    pruned_block: int | None = None

    def __init__(
        self,
        source: Source,
        chain: Chain,
        folder: Path,
        settings: Settings,
        labels: Sequence[Label],
    ) -> None:
        self._source, self.chain, self._settings, self._labels = source, chain, settings, labels
        self.newest_block: int | None = None
        transfer_table(ChainBatch()).write_parquet(folder / "empty.parquet")
        for number, batch in enumerate(source.batches(_ROWS_PER_FILE)):
            transfer_table(batch).write_parquet(folder / f"{number}.parquet", compression="lz4")
            self.newest_block = batch.last_block
        self._table = pl.scan_parquet(sorted(folder.iterdir()), glob=False)

    def has(self, address: bytes) -> bool:
        is_party = pl.any_horizontal(pl.col("sender", "recipient", "token") == address)
        return not self._table.filter(is_party).head(1).collect().is_empty()

    def hubs(self, addresses: Sequence[bytes], dust: Mapping[bytes, int], most: int) -> set[bytes]:
        counts = (
            self._by_party(addresses)
            .filter(pl.any_horizontal(_moves_over(*asset) for asset in dust.items()))
            .group_by("party")
            .agg(pl.col("other").n_unique())
        )
        return set(counts.filter(pl.col("other") > most).collect()["party"])

    def transfers(
        self, addresses: Sequence[bytes], token: bytes | None, blocks: range, limit: int
    ) -> dict[bytes, list[Transfer]]:
        any_token = (pl.col("kind") == TransferKind.ERC20.value) & (pl.col("value") != bytes(32))
        any_asset = any_token | _moves_over(NATIVE, NETWORKS[self.chain].dust_wei)
        found = (
            self._by_party(addresses)
            .filter(_moves_over(token, 0) if token else any_asset)
            .filter(pl.col("block").is_between(blocks.start, blocks.stop, "left"))
            .group_by("party")
            .head(limit)
            .collect()
            .partition_by("party", as_dict=True)
        )
        return {address: [] for address in addresses} | {
            party: unpack_transfers(rows.select(Transfer._fields))
            for (party,), rows in found.items()
        }

    def parties(self, addresses: Sequence[bytes]) -> dict[bytes, TracedAddress]:
        job = ScanJob(lambda _: self._source, self._settings, chain=self.chain, labels=self._labels)
        wanted, scorer = set(addresses), job.pipeline.scorer
        contracts, findings = set[bytes](), dict[str, Finding]()
        wallet_scores, token_scores = dict[bytes, float](), dict[bytes, float]()
        for batch, result in job.run():
            contracts |= wanted.intersection(contracts_in(batch))
            findings |= {finding.uid: finding for finding in result.findings}
            wallets, tokens = result.due.wallets, result.due.tokens
            if len(wallets := wallets.compress([it in wanted for it in addresses_of(wallets)])):
                scores = scorer.wallets.score(wallets).combined.tolist()
                wallet_scores |= zip(addresses_of(wallets), scores, strict=True)
            rows = pl.Series([it in wanted for it in tokens.addresses], dtype=pl.Boolean).to_numpy()
            if scored := scorer.tokens.score(tokens.take(rows)):
                scores = scored.scores.combined.tolist()
                token_scores |= zip(scored.captured.addresses, scores, strict=True)
        mentions = _mentions(findings.values(), set(map(to_hex, wanted)))
        for finding in findings.values():
            named = (it for it, roles in finding.parties.items() if Role.CONTRACT in roles)
            contracts.update(map(from_hex, named))
        return {
            address: TracedAddress(
                address=to_hex(address),
                contract=address in contracts,
                score=wallet_scores.get(address),
                contract_score=token_scores.get(address),
                alerts=tuple(mentions[to_hex(address)]),
            )
            for address in addresses
        }

    def _by_party(self, addresses: Sequence[bytes]) -> pl.LazyFrame:
        """Select the addresses' transfers, once for each of them that is a `party` to one."""
        wanted = pl.Series(addresses, dtype=pl.Binary).implode()
        return pl.concat(
            self._table.filter(
                pl.col(own).is_in(wanted), pl.col(own) != pl.col(other)
            ).with_columns(party=own, other=other)
            for own, other in (("sender", "recipient"), ("recipient", "sender"))
        )


def _moves_over(asset: bytes, units: int) -> pl.Expr:
    is_more = (pl.col("value") > units.to_bytes(32)) | (pl.col("kind") == TransferKind.NFT.value)
    return is_more & (pl.col("token").fill_null(NATIVE) == asset)


def _mentions(findings: Iterable[Finding], addresses: set[str]) -> dict[str, list[AlertMention]]:
    """Return the findings that name each address: the open ones first, and then by severity."""
    mentions: dict[str, list[AlertMention]] = {address: [] for address in addresses}
    for finding in sorted(findings, key=lambda it: (it.cause.closes, -it.severity, it.uid)):
        parties = finding.parties
        for address in addresses & parties.keys():
            roles = set(parties[address])
            mentions[address] += (
                AlertMention(
                    uid=finding.uid,
                    role=role.value,
                    severity=finding.severity.name.title(),
                    detectors=tuple(finding.detectors),
                    closed=finding.cause.closes,
                )
                for role in sorted(roles - {Role.CONTRACT} if Role.SUSPECT in roles else roles)
            )
    return mentions
