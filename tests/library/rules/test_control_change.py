import pytest

from tests.library.rules.events import NOBODY, EventChain, hexes, with_role
from tests.library.rules.running import assert_invariant, findings_of, signals_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain import events

WATCH = {"watch": [*hexes("vault")]}


def a_change(*log, contract="vault", sender="owner"):
    return EventChain().call(sender, contract, nonce=90).log(contract, *log).records()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "kind", "suspects", "victims"),
    [
        ((events.OWNERSHIP_TRANSFERRED, ["owner", "new"]), "ownership", ["new"], ["owner"]),
        ((events.OWNERSHIP_TRANSFERRED, ["owner", NOBODY]), "ownership", [], ["owner"]),
        ((events.OWNERSHIP_OFFERED, ["owner", "new"]), "ownership", ["new"], ["owner"]),
        ((events.ADMIN_CHANGED, [], ["owner", "new"]), "admin", ["new"], ["owner"]),
        ((events.UPGRADED, ["new"]), "upgrade", ["new"], []),
        ((events.BEACON_UPGRADED, ["new"]), "upgrade", ["new"], []),
        ((events.ROLE_GRANTED, [0, "new", "owner"]), "role", ["new"], []),
        ((events.ROLE_REVOKED, [7, "old", "owner"]), "role", [], ["old"]),
        ((events.SAFE_OWNER_ADDED, ["new"]), "signers", ["new"], []),
        ((events.SAFE_OWNER_ADDED, [], ["new"]), "signers", ["new"], []),
        ((events.SAFE_OWNER_REMOVED, ["old"]), "signers", [], ["old"]),
        ((events.SAFE_THRESHOLD_CHANGED, [], [1]), "signers", [], []),
        ((events.SAFE_MODULE_ENABLED, ["new"]), "module", ["new"], []),
        ((events.SAFE_MODULE_DISABLED, ["old"]), "module", [], ["old"]),
        ((events.SAFE_CODE_CHANGED, [], ["new"]), "upgrade", ["new"], []),
        ((events.SAFE_GUARD_CHANGED, [NOBODY]), "guard", [], []),
        ((events.SAFE_GUARD_CHANGED, [], ["new"]), "guard", ["new"], []),
        ((events.SAFE_MODULE_GUARD_CHANGED, ["new"]), "guard", ["new"], []),
        ((events.SAFE_HANDLER_CHANGED, ["new"]), "handler", ["new"], []),
        ((events.DIAMOND_CUT, [], [96, 0, 128, 0, 0]), "upgrade", [], []),
        ((events.IMPLEMENTATION_UPDATED, ["old", "new"]), "upgrade", ["new"], []),
        ((events.NEW_IMPLEMENTATION, [], ["old", "new"]), "upgrade", ["new"], []),
        ((events.NEW_ADMIN, [], ["owner", "new"]), "admin", ["new"], ["owner"]),
        ((events.NEW_PENDING_ADMIN, [], [NOBODY, "new"]), "admin", ["new"], []),
        ((events.ADMIN_OFFERED, ["new"], [5]), "admin", ["new"], []),
        ((events.DELAY_CHANGED, [], [86_400, 0]), "delay", [], []),
        ((events.ROLE_ADMIN_CHANGED, [7, 0, 8]), "role", [], []),
    ],
)
def test_a_change_is_told_of_a_watched_contract_alone(log, kind, suspects, victims):
    (signal,) = signals_of(a_change(*log), **WATCH)
    roles = [with_role(signal, role) for role in (Role.CONTRACT, Role.SUSPECT, Role.VICTIM)]
    assert (signal.kind, roles) == (kind, [hexes("vault"), hexes(*suspects), hexes(*victims)])
    assert signals_of(a_change(*log, contract="other"), **WATCH) == []


def test_allowing_the_new_holder_silences_a_change_and_allowing_the_sender_does_not():
    records = a_change(events.OWNERSHIP_TRANSFERRED, ["owner", "new"])
    assert findings_of(records, allow=[*hexes("new")], **WATCH) == []
    (finding,) = findings_of(records, allow=[*hexes("owner")], **WATCH)
    assert finding.severity is Severity.HIGH


@pytest.mark.slow
def test_a_newcomer_who_installs_its_own_code_is_a_suspect_and_the_deployment_is_no_change():
    chain = EventChain().create("team", "vault").log("vault", events.UPGRADED, ["first"])
    chain.create("thief", "code").call("thief", "vault").log("vault", events.UPGRADED, ["code"])
    chain.log("vault", events.ROLE_REVOKED, [0, "team", "thief"])
    (signal,) = assert_invariant(chain.records(), **WATCH)
    assert with_role(signal, Role.SUSPECT) == hexes("code", "thief")
    assert len(signal.evidence) == 2
