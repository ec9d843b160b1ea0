"""One scan: what is read, where it resumes, and the batches that it runs.

This module is not named `scan`, as importing it would then hide the function `txhound.scan`.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from txhound.chain.networks import ETHEREUM, NETWORKS, Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.labels.label import CONFIGURED, Label
from txhound.models.bundle import load_bundle
from txhound.pipeline import BatchResult, Pipeline
from txhound.settings import Settings
from txhound.sources.source import OpenSource, Totals, totals_in_range
from txhound.state.compiled import advice_on_compiling, expect_rows
from txhound.state.snapshots import Snapshot, read_with_siblings
from txhound.state.store import ALERTER_PREFIX, BEFORE_GENESIS, WALLETS_PREFIX

_MIN_QUICK_ROWS = 50_000
"""With fewer, the models' quick forms take longer to load than they save."""

_COSTS = {
    "nonce": "there are no nonces here, so the wallet model takes an old wallet that it has just "
    "met for a new one, and raises more false alarms",
    "selector": "there is no call data here, so contracts are told from wallets only by their logs "
    "and gas, and some may be scored as wallets",
}
"""What the lack of each column costs."""


class ScanJob:
    """A source and a pipeline. The source is opened at once, so bad files stop it early.

    With `will_resume`, growth that the alerter has gathered stays in the state for the next scan.
    With `only_alerts`, scores too low to alert may vary in their last digits, which is faster.
    """

    def __init__(
        self,
        open_source: OpenSource,
        settings: Settings,
        *,
        chain: Chain | None = None,
        state: Path | None = None,
        first_block: int = 0,
        last_block: int | None = None,
        labels: Sequence[Label] = (),
        will_resume: bool = False,
        only_alerts: bool = False,
    ) -> None:
        bundle = load_bundle(settings.model)
        snapshot = read_with_siblings(state) if state else None
        if snapshot:
            if chain not in (None, snapshot.chain):
                raise InputError(f"this state is of {snapshot.chain}, not {chain}", state)
            chain = snapshot.chain
        self._batch_size, self._will_resume = settings.batch_size, will_resume
        self.console_url = settings.console_address
        self.source = open_source(chain)
        # A saved state may be of any size.
        totals = None if snapshot else self.source.totals(first_block, last_block)
        expect_rows(totals.rows if totals else None)
        self.pipeline = Pipeline(
            chain or self.source.chain or ETHEREUM,
            bundle,
            settings,
            quick=only_alerts and not (totals and totals.rows < _MIN_QUICK_ROWS),
        )
        self._state_notes = self._restore(snapshot) if snapshot else []
        if settings.watch_file or settings.watch_groups:
            # The store's copy of them is as old as the last refresh.
            labels = [label for label in labels if label.source != CONFIGURED]
        self._relabelled = self.pipeline.relabel(labels)
        self._reached, self._last_block = self.pipeline.features.last_block, last_block
        self._first_block = max(first_block, self._reached + 1)
        if (first_block, last_block) != (0, None):
            totals_in_range(self.source, first_block, last_block)
        self._passed_over = self.source.totals(first_block, self._reached)
        self._expected = self.source.totals(self._first_block, last_block)
        self.scanned = Totals()
        self._columns = set[str]()
        """Those of _COSTS that any transaction has had."""

    @property
    def expected_rows(self) -> int | None:
        return self._expected.rows if self._expected else None

    @property
    def notes(self) -> list[str]:
        """What the user should know of this scan. A source such as a node has more after `run`."""
        return [
            *self.source.notes,
            *self._state_notes,
            *self._note_on_resuming(),
            *self._blind_spots(),
            *advice_on_compiling(),
        ]

    def run(self) -> Iterator[tuple[ChainBatch, BatchResult]]:
        """Yield each batch with what the pipeline made of it."""
        if self._relabelled:
            yield ChainBatch(), BatchResult(self._relabelled)
        for batch in self.source.batches(self._batch_size, self._first_block, self._last_block):
            self.scanned += Totals.of(batch)
            sent = batch.transactions
            self._columns.update(name for name in _COSTS if sent[name].null_count < len(sent))
            yield batch, self.pipeline.process(batch)
        if not self._will_resume and (gathered := self.pipeline.alerter.flush()):
            yield ChainBatch(), BatchResult(gathered)

    def _restore(self, snapshot: Snapshot) -> list[str]:
        """Restore the stages, and return a note if the services' folder lacks the alerter's."""
        if snapshot.is_of_services and not snapshot.has_stage(WALLETS_PREFIX):
            raise InputError("the feature service's features.npz is not here", snapshot.path)
        if snapshot.is_of_services and not snapshot.has_stage(ALERTER_PREFIX):
            snapshot.restore_into(self.pipeline.features)
            return [f"there is no alerter.npz in {snapshot.path}, so no earlier finding is known"]
        snapshot.restore_into(self.pipeline)
        return []

    def _note_on_resuming(self) -> Iterator[str]:
        reason = f"the saved state already reaches block {self._reached}"
        if self._passed_over is None:
            if self._reached != BEFORE_GENESIS:
                yield f"passing over any earlier blocks: {reason}"
        elif self._passed_over.rows:
            yield f"passed over {self._passed_over.rows:,} records: {reason}"

    def _blind_spots(self) -> Iterator[str]:
        chain, manifest = self.pipeline.chain, self.pipeline.bundle.manifest
        network, totals = NETWORKS[chain], self._expected or self.scanned
        if chain not in manifest.validated_chains:
            yield f"the wallet model was not validated on {network.title}: its alerts are Low"
        contracts = manifest.contracts
        if totals.token_transfers and contracts is None:
            yield "this bundle has no contract model, so tokens are not scored"
        if totals.token_transfers and contracts and chain not in contracts.validated_chains:
            yield f"the contract model was not validated on {network.title}: its alerts are Low"
        if totals.rows and not totals.transactions:
            yield (
                f"there are no transactions here, so payments in {network.coin} are not seen: a "
                "lack of alerts does not mean that these wallets are clean"
            )
        if self.scanned.transactions:
            yield from (cost for name, cost in _COSTS.items() if name not in self._columns)
