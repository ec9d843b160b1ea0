"""Says in words what a contract's code does, as far as its constants and opcodes show it."""

from collections.abc import Iterator

import numpy as np

from txhound.bytecode.disassembly import Instructions, Op
from txhound.bytecode.features import selectors_of
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.networks import BUILT_IN

_MAX_NAMED = 6

# A test holds each selector to the keccak-256 of its signature.
LOAN_CALLBACKS = {
    0xF04F2707: "receiveFlashLoan(address[],uint256[],uint256[],bytes)",
    0x920F5C84: "executeOperation(address[],uint256[],uint256[],address,bytes)",
    0x1B11D0FF: "executeOperation(address,uint256,uint256,address,bytes)",
    0xEE872558: "executeOperation(address,uint256,uint256,bytes)",
    0x23E30C8B: "onFlashLoan(address,address,uint256,uint256,bytes)",
    0x31F57072: "onMorphoFlashLoan(uint256,bytes)",
    0x8B418713: "callFunction(address,(address,uint256),bytes)",
    0x10D1E85C: "uniswapV2Call(address,uint256,uint256,bytes)",
    0x84800812: "pancakeCall(address,uint256,uint256,bytes)",
    0xE9CBAFB0: "uniswapV3FlashCallback(uint256,uint256,bytes)",
    0xA1D48336: "pancakeV3FlashCallback(uint256,uint256,bytes)",
    0x7ED1F1DD: "DPPFlashLoanCall(address,uint256,uint256,bytes)",
    0xEB2021C3: "DVMFlashLoanCall(address,uint256,uint256,bytes)",
    0xD5B99797: "DSPFlashLoanCall(address,uint256,uint256,bytes)",
    0x91DD7346: "unlockCallback(bytes)",
}
NOTABLE_CALLS = {
    0x5C38449E: "flashLoan(address,address[],uint256[],bytes)",
    0xAB9C4B5D: "flashLoan(address,address[],uint256[],uint256[],address,bytes,uint16)",
    0x5CFFE9DE: "flashLoan(address,address,uint256,bytes)",
    0xD0A494E4: "flashLoan(uint256,uint256,address,bytes)",
    0xE0232B42: "flashLoan(address,uint256,bytes)",
    0x42B0B77C: "flashLoanSimple(address,address,uint256,bytes,uint16)",
    0x490E6CBC: "flash(address,uint256,uint256,bytes)",
    0x022C0D9F: "swap(uint256,uint256,address,bytes)",
    0x128ACB08: "swap(address,bool,int256,uint160,bytes)",
    0x38ED1739: "swapExactTokensForTokens(uint256,uint256,address[],address,uint256)",
    0xBC25CF77: "skim(address)",
    0xFFF6CAE9: "sync()",
    0xC5EBEAEC: "borrow(uint256)",
    0xB6B55F25: "deposit(uint256)",
    0xD0E30DB0: "deposit()",
    0x2E1A7D4D: "withdraw(uint256)",
    0x3CCFD60B: "withdraw()",
    0xDB006A75: "redeem(uint256)",
    0x095EA7B3: "approve(address,uint256)",
    0x23B872DD: "transferFrom(address,address,uint256)",
    0xA9059CBB: "transfer(address,uint256)",
}
_TOKENS = {address for network in BUILT_IN.values() for address in network.assets}


def describe(instructions: Instructions) -> Iterator[str]:
    """Yield a sentence for each thing that the code does and that an attack tends to need."""
    selectors, opcodes = selectors_of(instructions), set(instructions.opcodes.tolist())
    if callbacks := _names(LOAN_CALLBACKS, set(selectors.offered.tolist())):
        yield f"It has a flash-loan callback: {callbacks}."
    if calls := _names(NOTABLE_CALLS, set(selectors.called.tolist())):
        yield f"It calls {calls} on other contracts."
    if targets := _targets(instructions):
        more = f" and {len(targets) - _MAX_NAMED:,} more" * (len(targets) > _MAX_NAMED)
        yield f"It holds the addresses {', '.join(map(to_hex, targets[:_MAX_NAMED]))}{more}."
    logs = opcodes.intersection(range(Op.LOG0, Op.LOG4 + 1))
    habits = {
        "calls other contracts but logs no events": Op.CALL in opcodes and not logs,
        "checks who signed the transaction": Op.ORIGIN in opcodes,
        "creates more contracts": bool(opcodes & {Op.CREATE, Op.CREATE2}),
        "can pay the block's builder": Op.COINBASE in opcodes,
        "can destroy itself": Op.SELFDESTRUCT in opcodes,
    }
    if told := [habit for habit, holds in habits.items() if holds]:
        yield f"It {', and '.join(told)}."


def _names(signatures: dict[int, str], present: set[int]) -> str:
    names = (signature.partition("(")[0] for key, signature in signatures.items() if key in present)
    return ", ".join(list(dict.fromkeys(names))[:_MAX_NAMED])


def _targets(instructions: Instructions) -> list[bytes]:
    """Return the addresses that it pushes, less masks and well-known tokens."""
    pushed = np.ascontiguousarray(instructions.operands(Op.PUSH20)).view("V20").ravel().tolist()
    addresses = (it for it in dict.fromkeys(pushed) if len(set(it)) > 2 and not is_reserved(it))
    return [address for address in addresses if address not in _TOKENS]
