import pytest

from tests.chains import ETH, a_chain, a_phishing_chain, address
from tests.library.wallets.running import after
from tests.pipelines import a_pipeline, changed, findings_of, scored_batch
from txhound.alerts.alerter import Alerter
from txhound.alerts.finding import finding_uid
from txhound.alerts.severity import Severity
from txhound.chain.addresses import to_hex
from txhound.chain.networks import BSC, ETHEREUM
from txhound.settings import Settings
from txhound.state.store import RollbackError

THIEF = to_hex(address("thief"))


@pytest.fixture
def revisions(bundle):
    """The revisions raised for a series of (score, coins received)."""

    def run(*moments, name="thief", **options):
        strict = changed(bundle, threshold=0.9, least_received=2)
        alerter, raised = (
            Alerter(
                ETHEREUM,
                strict,
                Settings(max_findings=9, **{k: frozenset(v) for k, v in options.items()}),
            ),
            [],
        )
        wallet = after(a_chain().pay("victim", name, 1)).lookup(address(name))
        for block, (score, received) in enumerate(moments):
            wallet["last_block"], wallet["incoming"]["total"] = block, received
            findings = alerter.process(scored_batch(wallet, [score]), block)
            raised.append(findings[0].revision if findings else None)
        return raised

    return run


def test_an_alert_is_not_repeated_while_things_stay_much_the_same(revisions):
    moments = (0.89, 5), (0.9, 5), (0.95, 20), (0.5, 30), (0.98, 49)

    assert revisions(*moments) == [None, 1, None, None, None]


def test_an_alert_is_updated_when_the_odds_or_the_takings_grow_tenfold(revisions):
    assert revisions((0.9, 5), (0.995, 5), (0.995, 51), (1, 51), (1, 52)) == [1, 2, 3, 4, None]


def test_larger_takings_with_a_falling_score_are_no_update(revisions):
    assert revisions((0.99, 5), (0.91, 500)) == [1, None]


def test_a_wallet_that_took_in_little_raises_no_alert(revisions):
    assert revisions((0.999, 1.99), (0.999, 2)) == [None, 1]


def test_allowed_and_burn_addresses_raise_no_alert(revisions):
    assert revisions((0.99, 5), allow={address("thief")}) == [None]
    assert revisions((0.99, 5), name=bytes(18) + b"\xde\xad") == [None]


def test_a_phishing_wallet_is_the_only_suspect_and_its_evidence_is_real(bundle):
    chain = a_phishing_chain()
    by_hash = {to_hex(row["transaction_hash"]): row for row in chain.rows["transactions"]}

    findings = findings_of(a_pipeline(bundle), chain.records())

    assert {
        (f.top_model_signal.suspect, f.severity, f.top_model_signal.caveat) for f in findings
    } == {(THIEF, Severity.MEDIUM, None)}
    for finding in findings:
        assert len(finding.top_model_signal.reasons) >= 3
        assert finding.top_model_signal.neighbours
        for transfer in (
            neighbour.largest_transfer for neighbour in finding.top_model_signal.neighbours
        ):
            row = by_hash[transfer.transaction_hash]
            assert transfer.from_address == to_hex(row["from_address"])
            assert transfer.to_address == to_hex(row["to_address"])
            assert transfer.value_wei == int.from_bytes(row["value"])
            assert transfer.block_number == row["block_number"] <= finding.block_number


def test_an_exchange_deposit_address_which_also_sweeps_its_funds_is_no_suspect(bundle):
    chain = a_chain()
    for coins in (3, 10, 4.5, 20, 7, 2.5, 12, 6):
        chain.later(9 * 86_400).pay("customer", "deposit", coins)
        chain.later(900).pay("deposit", "exchange", round(coins - 0.00042, 5))

    assert findings_of(a_pipeline(bundle), chain.records()) == []


def test_on_a_chain_that_was_not_validated_an_alert_is_low_and_says_so(bundle):
    finding, *_ = findings_of(a_pipeline(bundle, BSC), a_phishing_chain().records())

    assert finding.severity is Severity.LOW
    assert finding.top_model_signal.caveat == "The model was not validated on BSC."


def test_finding_ids_depend_on_chain_detector_and_address_and_never_change():
    assert (
        finding_uid(ETHEREUM, "wallet-model", "0x" + "11" * 20)
        == "735ba9ee-38dd-5c5b-b13b-671c1ee97aa7"
    )
    assert (
        finding_uid(BSC, "wallet-model", "0x" + "11" * 20) == "e6310216-fc6a-579e-ba83-d19ec934a114"
    )


def test_evidence_keeps_every_wei_and_admits_a_missing_hash(bundle):
    chain = a_phishing_chain(victims=3)
    chain.later().pay("victim", "thief", "9.000000000000000001", transaction_hash=None)

    *_, finding = findings_of(
        a_pipeline(changed(bundle, threshold=1e-9, least_received=10)), chain.records()
    )

    largest = finding.top_model_signal.neighbours[0].largest_transfer
    assert (largest.transaction_hash, largest.value_wei) == (None, 9 * ETH + 1)


@pytest.mark.slow
def test_the_alerter_holds_few_suspects_in_memory_and_forgets_none(bundle, simulation):
    pipeline = a_pipeline(bundle, max_findings=2)

    findings = findings_of(pipeline, simulation.records)

    suspects = {signal.suspect for finding in findings for signal in finding.model_signals}
    assert len(pipeline.alerter.wallets) == len(suspects) > 2
    assert pipeline.usage()["alerter.wallets"].entries == 2


def test_rollback_past_the_journal_is_refused(bundle):
    pipeline, records = a_pipeline(bundle, undo_blocks=2), a_phishing_chain().records()
    pipeline.process(records)

    with pytest.raises(RollbackError):
        pipeline.alerter.rollback(records.last_block - 3)
