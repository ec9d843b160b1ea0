"""Builders of findings about made-up addresses."""

import hashlib
from dataclasses import replace

from txhound.alerts.finding import (
    Activity,
    Finding,
    Neighbour,
    RelatedContract,
    Severity,
    TokenCase,
    Transfer,
)
from txhound.chain.networks import Chain

BLOCK = 19_007_200
TIMESTAMP = 1_704_153_600


def an_address(name):
    return a_hash(name)[:42]


def a_hash(name):
    return "0x" + hashlib.sha256(str(name).encode()).hexdigest()


SUSPECT = an_address("suspect")


def a_neighbour(name, *, paid=0.0, got=0.0, suspect=SUSPECT, **transfer_changes):
    """A counterparty that paid the suspect `paid` coins, and got `got` from it."""
    address = an_address(name)
    sender, recipient = (address, suspect) if paid >= got else (suspect, address)
    transfer = Transfer(
        transaction_hash=a_hash(f"{name} and {suspect}"),
        block_number=BLOCK - 100,
        block_timestamp=TIMESTAMP - 1200,
        from_address=sender,
        to_address=recipient,
        value_wei=round(max(paid, got) * 10**6) * 10**12,
    )
    return Neighbour(address, paid, got, replace(transfer, **transfer_changes))


def a_finding(**changes):
    """A phishing collector's first alert. The uid and the evidence follow `suspect`."""
    suspect = changes.get("suspect", SUSPECT)
    finding = Finding(
        uid=a_hash(f"finding {suspect}")[2:34],
        revision=1,
        detector="wallet-model",
        chain=Chain.ETHEREUM,
        suspect=suspect,
        severity=Severity.MEDIUM,
        score=0.971234,
        model_scores=(("xgboost", 0.984321), ("gcn", 0.931111)),
        reasons=("14 different addresses paid it.", "It passed on 96% of what it received."),
        caveat=None,
        activity=Activity(
            payments_in=15,
            payments_out=2,
            received=12.5,
            sent=12.0,
            distinct_senders=14,
            distinct_recipients=1,
            first_timestamp=TIMESTAMP - 7200,
        ),
        neighbours=(
            a_neighbour("mule", got=12.0, suspect=suspect),
            a_neighbour("first payer", paid=4.0, suspect=suspect),
            a_neighbour("second payer", paid=1.5, suspect=suspect),
        ),
        block_number=BLOCK,
        block_timestamp=TIMESTAMP,
        bundle_version="test-bundle",
    )
    return replace(finding, **changes)


def a_token_finding(**changes):
    """A rug pull's first alert. Its creator made "twin" too, and "cousin" only shares buyers."""
    suspect = changes.get("suspect", an_address("rug"))
    creator, pool, nobody = an_address("creator"), an_address("pool"), "0x" + "0" * 40
    withdrawal = Transfer(a_hash("withdrawal"), BLOCK, TIMESTAMP, pool, creator, 7 * 10**26 + 1)
    mint = Transfer(a_hash("mint"), BLOCK - 600, TIMESTAMP - 7200, nobody, creator, 10**27)
    related = (
        RelatedContract(an_address("twin"), 0.5, shared_wallets=6, same_creator=True),
        RelatedContract(an_address("cousin"), 0.125, shared_wallets=1, same_creator=False),
    )
    finding = a_finding(
        uid=a_hash(f"token finding {suspect}")[2:34],
        detector="contract-model",
        suspect=suspect,
        score=0.85,
        model_scores=(("dlg_gnn", 0.875), ("xgboost", 0.75)),
        reasons=("Its creator took back the whole pool.",),
        activity=Activity(37, 37, 3e27, 3e27, 5, 19, TIMESTAMP - 7200),
        neighbours=(),
        token=TokenCase(related, (withdrawal, mint)),
    )
    return replace(finding, **changes)
