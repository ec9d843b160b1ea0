"""Builders of findings about made-up addresses."""

import hashlib
from dataclasses import fields, replace

from msgspec import structs

from txhound.alerts.finding import Finding
from txhound.alerts.severity import Severity
from txhound.alerts.signal import (
    Activity,
    AttackPhase,
    CitedFlow,
    Evidence,
    ModelSignal,
    Neighbour,
    RelatedToken,
    Role,
    RuleSignal,
    TokenEvidence,
)
from txhound.chain.networks import ETHEREUM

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
    transfer = CitedFlow(
        transaction_hash=a_hash(f"{name} and {suspect}"),
        block_number=BLOCK - 100,
        block_timestamp=TIMESTAMP - 1200,
        from_address=sender,
        to_address=recipient,
        value_wei=round(max(paid, got) * 10**6) * 10**12,
    )
    return Neighbour(address, paid, got, replace(transfer, **transfer_changes))


def a_flag(**changes):
    """On a phishing collector. The evidence follows `suspect`."""
    suspect = changes.get("suspect", SUSPECT)
    flag = ModelSignal(
        detector="wallet-model",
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
    return replace(flag, **changes)


def a_finding(**changes):
    """A flag's first alert. Takes the fields of either, and the uid follows `suspect`."""
    own = {field.name for field in fields(ModelSignal)}
    flag = a_flag(**{name: value for name, value in changes.items() if name in own})
    uid = a_hash(f"{flag.detector} {flag.suspect}")[2:34]
    finding = Finding(uid, ETHEREUM, flag.severity, flag.bundle_version, (flag,), revision=1)
    return replace(finding, **{name: value for name, value in changes.items() if name not in own})


def a_signal(suspect="drainer", victim="owner", block=BLOCK, **changes):
    """A drain, unless changed."""
    suspect, victim = an_address(suspect), an_address(victim)
    time = TIMESTAMP + 12 * (block - BLOCK)
    transfer = CitedFlow(
        a_hash(f"{suspect} {victim} {block}"), block, time, victim, suspect, 10**20
    )
    signal = RuleSignal(
        detector="approval-drain",
        kind="drain",
        phase=AttackPhase.EXPLOITATION,
        severity=Severity.HIGH,
        headline=f"Tokens drained by {suspect}",
        reason=f"{suspect} took tokens from {victim} in block {block}.",
        parties=((suspect, Role.SUSPECT), (victim, Role.VICTIM)),
        evidence=(Evidence("transfer", an_address("token"), transfer),),
        block_number=block,
        block_timestamp=time,
        correlation_keys=(suspect,),
    )
    return structs.replace(signal, **changes)


def an_incident(*signals, **changes):
    signals = signals or (a_signal(),)
    severity, uid = max(signal.severity for signal in signals), a_hash(signals[0].subject)[2:34]
    finding = Finding(uid, ETHEREUM, severity, "test-bundle", rule_signals=signals, revision=1)
    return replace(finding, **changes)


def a_token_finding(**changes):
    """A rug pull's first alert. Its creator made "twin" too, and "cousin" only shares buyers."""
    suspect = changes.get("suspect", an_address("rug"))
    creator, pool, nobody = an_address("creator"), an_address("pool"), "0x" + "0" * 40
    withdrawal = CitedFlow(a_hash("withdrawal"), BLOCK, TIMESTAMP, pool, creator, 7 * 10**26 + 1)
    mint = CitedFlow(a_hash("mint"), BLOCK - 600, TIMESTAMP - 7200, nobody, creator, 10**27)
    related = (
        RelatedToken(an_address("twin"), 0.5, shared_wallets=6, same_creator=True),
        RelatedToken(an_address("cousin"), 0.125, shared_wallets=1, same_creator=False),
    )
    flag = a_flag(
        detector="contract-model",
        suspect=suspect,
        score=0.85,
        model_scores=(("dlg_gnn", 0.875), ("xgboost", 0.75)),
        reasons=("Its creator took back the whole pool.",),
        activity=Activity(37, 37, 3e27, 3e27, 5, 19, TIMESTAMP - 7200),
        neighbours=(),
        token=TokenEvidence(related, (withdrawal, mint)),
    )
    return a_finding(**vars(flag) | changes)
