"""What the attack-contract model reads of a contract's code, and which creations it is given."""

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import address
from tests.library.rules.events import EventChain, hexes, with_role
from tests.library.rules.running import assert_invariant
from tests.pipelines import a_pipeline, changed
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.bytecode.description import LOAN_CALLBACKS, NOTABLE_CALLS, describe
from txhound.bytecode.disassembly import MAX_PROGRAMS, Op, instructions_of
from txhound.bytecode.features import inputs_of
from txhound.models.code_scorer import CodeScorer

TARGET = address("vault")
# It answers receiveFlashLoan by jumping over some data, and then calls approve on TARGET.
RUNTIME = bytes.fromhex(
    "5f3560e01c63f04f270714601457"  # the dispatcher
    "00" "32ff32ff32"  # never reached
    f"5b63095ea7b35f525f5f5f5f5f73{TARGET.hex()}5af15000"
)  # fmt: skip


def creation_of(runtime, arguments=b""):
    """As Solidity writes a constructor."""
    return bytes.fromhex(f"608060405261{len(runtime):04x}8060115f395ff3fe00") + runtime + arguments


def terse_creation_of(runtime):
    """It copies all that follows it, whatever the length."""
    return bytes.fromhex("600b5981380380925939f3") + runtime


def opcodes_of(code):
    return instructions_of(code).opcodes.tolist()


def test_only_what_can_be_reached_is_read():
    assert Op.CALL in opcodes_of(RUNTIME)
    assert Op.SELFDESTRUCT not in opcodes_of(RUNTIME)


@pytest.mark.slow
@given(st.binary(max_size=300))
def test_constructors_arguments_and_padding_change_no_feature(padding):
    forms = RUNTIME + padding, creation_of(RUNTIME, padding), terse_creation_of(RUNTIME + padding)
    for code in forms:
        assert all(
            map(
                np.array_equal,
                inputs_of(instructions_of(code)),
                inputs_of(instructions_of(RUNTIME)),
            )
        )


def test_a_constructor_counts_when_it_is_the_attack():
    constructor = bytes.fromhex("5f5f5f5f5f325af150600280601260003900") + bytes.fromhex("5f00")
    assert Op.ORIGIN in opcodes_of(constructor)


@given(
    st.binary(max_size=2000)
    | st.lists(st.sampled_from([b"\x60\x05", b"\x5b", b"\x39", b"\x80"])).map(b"".join)
)
def test_any_bytes_are_read_in_a_bounded_number_of_passes(code):
    instructions = instructions_of(code)
    assert len(instructions.offsets) <= MAX_PROGRAMS * len(code)
    assert np.isfinite(inputs_of(instructions).values).all()


def test_code_nested_past_the_limit_is_cut_off():
    code = RUNTIME
    for _ in range(10 * MAX_PROGRAMS):
        code = terse_creation_of(code)
    assert opcodes_of(code) == []


def test_the_description_names_callbacks_calls_and_targets():
    assert list(describe(instructions_of(creation_of(RUNTIME)))) == [
        "It has a flash-loan callback: receiveFlashLoan.",
        "It calls approve on other contracts.",
        f"It holds the addresses 0x{TARGET.hex()}.",
        "It calls other contracts but logs no events.",
    ]


def test_each_selector_is_the_keccak_of_its_signature(anvil):
    for selector, signature in (LOAN_CALLBACKS | NOTABLE_CALLS).items():
        assert anvil.call("web3_sha3", f"0x{signature.encode().hex()}")[:10] == f"0x{selector:08x}"


def with_thresholds(bundle, threshold, targeted):
    code = msgspec.structs.replace(
        bundle.manifest.code, threshold=threshold, targeted_threshold=targeted
    )
    return changed(bundle, code=code)


def result_of(bundle, chain, threshold=1e-9, targeted=1e-9, **settings):
    return a_pipeline(with_thresholds(bundle, threshold, targeted), **settings).process(
        chain.records()
    )


def test_flagged_code_is_low_and_every_creation_has_a_score(bundle):
    chain = EventChain().create("thief", "tool", creation_of(RUNTIME))

    flagged, passed = result_of(bundle, chain), result_of(bundle, chain, threshold=1)

    (finding,) = flagged.findings
    assert (finding.severity, finding.detectors) == (Severity.LOW, ["attack-contract"])
    assert with_role(finding, Role.CONTRACT) == {flagged.code_scores[0].contract} == hexes("tool")
    assert (passed.findings, passed.code_scores) == ([], flagged.code_scores)


def test_code_that_holds_a_watched_address_has_its_own_threshold_and_is_high(bundle):
    chain = EventChain().create("thief", "tool", creation_of(RUNTIME))
    (finding,) = result_of(bundle, chain, threshold=1, watch=[TARGET]).findings
    assert (finding.severity, with_role(finding, Role.VICTIM)) == (Severity.HIGH, hexes("vault"))
    assert result_of(bundle, chain, threshold=1, targeted=1, watch=[TARGET]).findings == []
    assert result_of(bundle, chain, watch=[TARGET, address("thief")]).findings == []
    assert result_of(bundle, chain, watch=[address("tool")]).findings == []


@pytest.mark.slow
def test_a_factorys_users_are_not_accused_of_its_code(bundle):
    chain = EventChain()
    for user in range(3):
        chain.call(user, "factory").create_inside("factory", f"child {user}", creation_of(RUNTIME))
    assert_invariant(chain.records())

    result = result_of(bundle, chain)

    assert ([it.suspects for it in result.findings], len(result.code_scores)) == ([[*hexes(0)]], 3)


def test_one_transaction_gives_a_bounded_number_of_candidates(bundle):
    chain = EventChain().call("spammer", "factory")
    for number in range(200):
        chain.create_inside("factory", number, RUNTIME + bytes(number))
    assert len(result_of(bundle, chain).code_scores) < 20


def test_real_attackers_code_scores_alike_when_deployed_padded_or_relabelled(real_data, bundle):
    contracts = pl.read_parquet(real_data / "bytecode/contracts.parquet").filter(form="runtime")
    scorer, rng = CodeScorer(bundle), np.random.default_rng(0)
    honest = contracts.filter(label="benign")["code"][:300].to_list()
    gaps, hidden = [], 0
    for code, padding in zip(contracts.filter(label="fraud")["code"], honest, strict=False):
        forms = creation_of(code, rng.bytes(96)), code[:-40] + rng.bytes(40), code + padding
        own, deployed, *changed_ = (scorer.score(instructions_of(it)) for it in (code, *forms))
        gaps.append(abs(deployed - own))
        hidden += own >= scorer.model.threshold > min(changed_)

    assert max(gaps) == pytest.approx(0, abs=1e-6)
    assert hidden <= len(gaps) / 50
