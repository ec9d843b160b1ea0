"""Declares each event that txhound reads, once, by its Solidity signature.

To add an event, declare it below. `log.event is SWAP` then identifies its logs, and
`log.arguments.amount1_out` reads an argument by its name in snake case. A test holds each topic to
the keccak-256 of its signature.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

WORD_BYTES = 32
_PARAMETER = re.compile(r"([\w\[\]]+)( indexed)? (\w+)[,)]")

EVENTS: dict[bytes, "EventType"] = {}
"""Every declared event, by its first topic."""


class EventParameter(NamedTuple):
    """The Solidity type of a parameter, and the number of the topic or word of data that has it."""

    type: str
    is_indexed: bool
    position: int


class EventArguments:
    """The arguments of one log. Each event has a subclass, with a property for each parameter.

    An address is 20 bytes, and any other type is a number, read from its whole word. Any contract
    can log anything, so what a log lacks reads as zero.
    """

    __slots__ = ("_data", "_topics")

    def __init__(self, topics: tuple[bytes, ...], data: bytes) -> None:
        self._topics, self._data = topics, data


class EventType:
    """A Solidity event. Each parameter must take one word. An array reads as its offset."""

    def __init__(self, signature: str, topic: str) -> None:
        self.signature, self.topic = signature, bytes.fromhex(topic)
        if EVENTS.setdefault(self.topic, self) is not self:
            raise ValueError(f"{signature} has the topic of {EVENTS[self.topic].signature}")
        self.parameters: dict[str, EventParameter] = {}
        self.topic_count, self.word_count = 1, 0
        for solidity_type, indexed, name in _PARAMETER.findall(signature):
            position = self.topic_count if indexed else self.word_count
            snake_case = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower()
            self.parameters[snake_case] = EventParameter(solidity_type, bool(indexed), position)
            self.topic_count += bool(indexed)
            self.word_count += not indexed
        readers = {name: _reader(parameter) for name, parameter in self.parameters.items()}
        self.arguments_type = type("Arguments", (EventArguments,), {"__slots__": (), **readers})

    def __repr__(self) -> str:
        return self.signature

    def column(self, name: str) -> str:
        """Return the column of the logs table that holds an indexed parameter."""
        return f"topic{self.parameters[name].position}"


def address_in(word: bytes) -> bytes:
    """Return the address in the last 20 bytes of a word, which may be short."""
    return word[-20:].rjust(20, b"\0")


def _reader(parameter: EventParameter) -> property:
    convert: Callable[[bytes], Any] = int.from_bytes
    if parameter.type == "address":
        convert = address_in
    elif parameter.type.startswith("int"):
        convert = partial(int.from_bytes, signed=True)
    start, end = parameter.position, parameter.position + 1
    if parameter.is_indexed:
        return property(
            lambda log: convert(log._topics[start] if start < len(log._topics) else b"")
        )
    word = slice(WORD_BYTES * start, WORD_BYTES * end)
    return property(lambda log: convert(log._data[word]))


UNDECLARED = EventType("Undeclared()", "")
"""Stands for the event of every other log."""

# Tokens. ERC-721 shares the first two signatures, and indexes the token's id as a fourth topic.
TRANSFER = EventType(
    "Transfer(address indexed from, address indexed to, uint256 value)",
    "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef",
)
APPROVAL = EventType(
    "Approval(address indexed owner, address indexed spender, uint256 value)",
    "8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925",
)
APPROVAL_FOR_ALL = EventType(
    "ApprovalForAll(address indexed owner, address indexed operator, bool approved)",
    "17307eab39ab6107e8899845ad3d59bd9653f200f220920489ca2b5937696c31",
)
PERMIT2_APPROVAL = EventType(
    "Approval(address indexed owner, address indexed token, address indexed spender, "
    "uint160 amount, uint48 expiration)",
    "da9fa7c1b00402c17d0161b249b1ab8bbec047c5a52207b9c112deffd817036b",
)
PERMIT2_PERMIT = EventType(
    "Permit(address indexed owner, address indexed token, address indexed spender, "
    "uint160 amount, uint48 expiration, uint48 nonce)",
    "c6a377bfc4eb120024a8ac08eef205be16b817020812c73223e81d1bdb9708ec",
)
# ERC-1155. The two words of a batch are where its arrays of ids and counts start.
TRANSFER_SINGLE = EventType(
    "TransferSingle(address indexed operator, address indexed from, address indexed to, "
    "uint256 id, uint256 value)",
    "c3d58168c5ae7397731d063d5bbf3d657854427343f4c083240f7aacaa2d0f62",
)
TRANSFER_BATCH = EventType(
    "TransferBatch(address indexed operator, address indexed from, address indexed to, "
    "uint256[] ids, uint256[] values)",
    "4a39dc06d4c0dbc64b70af90fd698a233a518aa5d07e595d983b8c0526c8f7fb",
)
# A wrapped coin logs these two, and no Transfer.
WRAPPED = EventType(
    "Deposit(address indexed dst, uint256 wad)",
    "e1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c",
)
UNWRAPPED = EventType(
    "Withdrawal(address indexed src, uint256 wad)",
    "7fcf532c15f0a6db0bd6d0e038bea71d30d808c7d98cb3bf7268a95bf5081b65",
)

# Uniswap v2 and its copies. A pair logs a Sync just before each Mint, Burn and Swap.
PAIR_CREATED = EventType(
    "PairCreated(address indexed token0, address indexed token1, address pair, uint256 pairCount)",
    "0d3648bd0f6ba80134a33ba9275ac585d9d315f0ad8355cddefde31afa28d0e9",
)
SYNC = EventType(
    "Sync(uint112 reserve0, uint112 reserve1)",
    "1c411e9a96e071241c2f21f7726b17ae89e3cab4c78be50e062b03a9fffbbad1",
)
MINT = EventType(
    "Mint(address indexed sender, uint256 amount0, uint256 amount1)",
    "4c209b5fc8ad50758f13e2e1088ba56a560dff690a1c6fef26394f4c03821c4f",
)
BURN = EventType(
    "Burn(address indexed sender, uint256 amount0, uint256 amount1, address indexed to)",
    "dccd412f0b1252819cb1fd330b93224ca42612892bb3f4f789976e6d81936496",
)
SWAP = EventType(
    "Swap(address indexed sender, uint256 amount0In, uint256 amount1In, uint256 amount0Out, "
    "uint256 amount1Out, address indexed to)",
    "d78ad95fa46c994b6551d0da85fc275fe613ce37657fb8d5e3d130840159d822",
)

# Other exchanges. The amounts of a v3 swap are what the pool gained, and of v4 what it lost.
V3_POOL_CREATED = EventType(
    "PoolCreated(address indexed token0, address indexed token1, uint24 indexed fee, "
    "int24 tickSpacing, address pool)",
    "783cca1c0412dd0d695e784568c96da2e9c22ff989357a2e8b1d9b2b4e6b7118",
)
V3_INITIALIZE = EventType(
    "Initialize(uint160 sqrtPriceX96, int24 tick)",
    "98636036cb66a9c19a37435efc1e90142190214e8abeb821bdba3f2990dd4c95",
)
V3_MINT = EventType(
    "Mint(address sender, address indexed owner, int24 indexed tickLower, "
    "int24 indexed tickUpper, uint128 amount, uint256 amount0, uint256 amount1)",
    "7a53080ba414158be7ec69b987b5fb7d07dee101fe85488f0853ae16239d0bde",
)
V3_BURN = EventType(
    "Burn(address indexed owner, int24 indexed tickLower, int24 indexed tickUpper, "
    "uint128 amount, uint256 amount0, uint256 amount1)",
    "0c396cd989a39f4459b5fa1aed6a9a8dcdbc45908acfd67e028cd568da98982c",
)
V3_SWAP = EventType(
    "Swap(address indexed sender, address indexed recipient, int256 amount0, int256 amount1, "
    "uint160 sqrtPriceX96, uint128 liquidity, int24 tick)",
    "c42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67",
)
PANCAKE_V3_SWAP = EventType(
    "Swap(address indexed sender, address indexed recipient, int256 amount0, int256 amount1, "
    "uint160 sqrtPriceX96, uint128 liquidity, int24 tick, uint128 protocolFeesToken0, "
    "uint128 protocolFeesToken1)",
    "19b47279256b2a23a1665c810c8d55a1758940ee09377d4f8d26497a3577dc83",
)
V4_INITIALIZE = EventType(
    "Initialize(bytes32 indexed id, address indexed currency0, address indexed currency1, "
    "uint24 fee, int24 tickSpacing, address hooks, uint160 sqrtPriceX96, int24 tick)",
    "dd466e674ea557f56295e2d0218a125ea4b4f0f6f3307b95f85e6110838d6438",
)
V4_MODIFY_LIQUIDITY = EventType(
    "ModifyLiquidity(bytes32 indexed id, address indexed sender, int24 tickLower, "
    "int24 tickUpper, int256 liquidityDelta, bytes32 salt)",
    "f208f4912782fd25c7f114ca3723a2d5dd6f3bcc3ac8db5af63baa85f711d5ec",
)
V4_SWAP = EventType(
    "Swap(bytes32 indexed id, address indexed sender, int128 amount0, int128 amount1, "
    "uint160 sqrtPriceX96, uint128 liquidity, int24 tick, uint24 fee)",
    "40e9cecb9f5f1f1c5b9c97dec2917b7ee92e57ba5563708daca94dd84ad7112f",
)
BALANCER_SWAP = EventType(
    "Swap(bytes32 indexed poolId, address indexed tokenIn, address indexed tokenOut, "
    "uint256 amountIn, uint256 amountOut)",
    "2170c741c41531aec20e7c107c24eecfdd15e69c9bb0a8dd37b1840b9e0b207b",
)
CURVE_EXCHANGE = EventType(
    "TokenExchange(address indexed buyer, int128 sold_id, uint256 tokens_sold, int128 bought_id, "
    "uint256 tokens_bought)",
    "8b3e96f2b889fa771c53c981b40daf005f63f637f1869f707052d15a3dd97140",
)
V3_SWAPS = V3_SWAP, PANCAKE_V3_SWAP
SWAPS = SWAP, *V3_SWAPS, V4_SWAP, BALANCER_SWAP, CURVE_EXCHANGE

# Seaport. An item is its type, token, id and amount, and in the consideration its recipient too.
ORDER_FULFILLED = EventType(
    "OrderFulfilled(bytes32 orderHash, address indexed offerer, address indexed zone, "
    "address recipient, (uint8,address,uint256,uint256)[] offer, "
    "(uint8,address,uint256,uint256,address)[] consideration)",
    "9d9af8e38d66c62e2c12f0225249fd9d721c54b83f48d9352c97c6cacdcb6f31",
)

# Acting for another. An ERC-4337 EntryPoint logs the first once it has validated a whole bundle,
# and the second after each operation. The third is a Safe's, and the last an ERC-3009 token's.
BEFORE_EXECUTION = EventType(
    "BeforeExecution()", "bb47ee3e183a558b1a2ff0874b079f3fc5478b7454eacf2bfc5af2ff5878f972"
)
USER_OPERATION = EventType(
    "UserOperationEvent(bytes32 indexed userOpHash, address indexed sender, "
    "address indexed paymaster, uint256 nonce, bool success, uint256 actualGasCost, "
    "uint256 actualGasUsed)",
    "49628fd1471006c1482da88028e9ce4dbb080b815c9b0344d39e5a8e6ec1419f",
)
SAFE_EXECUTED = EventType(
    "ExecutionSuccess(bytes32 txHash, uint256 payment)",
    "442e715f626346e8c54381002da614f62bee8d27386535b2521ec8540898556e",
)
AUTHORIZATION_USED = EventType(
    "AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce)",
    "98de503528ee59b575ef0c0a2576a82497bfc029a5685b209e9ec333479b10a5",
)

# Flash loans and liquidations.
AAVE_V2_FLASH_LOAN = EventType(
    "FlashLoan(address indexed target, address indexed initiator, address indexed asset, "
    "uint256 amount, uint256 premium, uint16 referralCode)",
    "631042c832b07452973831137f2d73e395028b44b250dedc5abb0ee766e168ac",
)
AAVE_V3_FLASH_LOAN = EventType(
    "FlashLoan(address indexed target, address initiator, address indexed asset, uint256 amount, "
    "uint8 interestRateMode, uint256 premium, uint16 indexed referralCode)",
    "efefaba5e921573100900a3ad9cf29f222d995fb3b6045797eaea7521bd8d6f0",
)
BALANCER_FLASH_LOAN = EventType(
    "FlashLoan(address indexed recipient, address indexed token, uint256 amount, "
    "uint256 feeAmount)",
    "0d7d75e01ab95780d3cd1c8ec0dd6c2ce19e3a20427eec8bf53283b6fb8e95f0",
)
MORPHO_FLASH_LOAN = EventType(
    "FlashLoan(address indexed caller, address indexed token, uint256 assets)",
    "c76f1b4fe4396ac07a9fa55a415d4ca430e72651d37d3401f3bed7cb13fc4f12",
)
V3_FLASH = EventType(
    "Flash(address indexed sender, address indexed recipient, uint256 amount0, uint256 amount1, "
    "uint256 paid0, uint256 paid1)",
    "bdbdb71d7860376ba52b25a5028beea23581364a40522f6bcfb86bb1f2dca633",
)
AAVE_LIQUIDATION = EventType(
    "LiquidationCall(address indexed collateralAsset, address indexed debtAsset, "
    "address indexed user, uint256 debtToCover, uint256 liquidatedCollateralAmount, "
    "address liquidator, bool receiveAToken)",
    "e413a321e8681d831f4dbccbca790d2952b56f977908e45be37335533e005286",
)
COMPOUND_LIQUIDATION = EventType(
    "LiquidateBorrow(address liquidator, address borrower, uint256 repayAmount, "
    "address cTokenCollateral, uint256 seizeTokens)",
    "298637f684da70674f26509b10f07ec2fbc77a335ab1e7d6215a4b2484d8bb52",
)
MORPHO_LIQUIDATION = EventType(
    "Liquidate(bytes32 indexed id, address indexed caller, address indexed borrower, "
    "uint256 repaidAssets, uint256 repaidShares, uint256 seizedAssets, uint256 badDebtAssets, "
    "uint256 badDebtShares)",
    "a4946ede45d0c6f06a0f5ce92c9ad3b4751452d2fe0e25010783bcab57a67e41",
)

# Tornado Cash and its copies. A deposit names no depositor.
MIXER_DEPOSIT = EventType(
    "Deposit(bytes32 indexed commitment, uint32 leafIndex, uint256 timestamp)",
    "a945e51eec50ab98c161376f0db4cf2aeba3ec92755fe2fcd388bdbbb80ff196",
)
MIXER_WITHDRAWAL = EventType(
    "Withdrawal(address to, bytes32 nullifierHash, address indexed relayer, uint256 fee)",
    "e9e508bad6d4c3227e881ca19068f099da81b5164dd6d62b2eaf1e8bc6c34931",
)

# Control of a contract: OpenZeppelin's owners and roles, and ERC-1967 proxies.
OWNERSHIP_TRANSFERRED = EventType(
    "OwnershipTransferred(address indexed previousOwner, address indexed newOwner)",
    "8be0079c531659141344cd1fd0a4f28419497f9722a3daafe3b4186f6b6457e0",
)
OWNERSHIP_OFFERED = EventType(
    "OwnershipTransferStarted(address indexed previousOwner, address indexed newOwner)",
    "38d16b8cac22d99fc7c124b9cd0de2d3fa1faef420bfe791d8c362d765e22700",
)
ROLE_GRANTED = EventType(
    "RoleGranted(bytes32 indexed role, address indexed account, address indexed sender)",
    "2f8788117e7eff1d82e926ec794901d17c78024a50270940304540a733656f0d",
)
ROLE_REVOKED = EventType(
    "RoleRevoked(bytes32 indexed role, address indexed account, address indexed sender)",
    "f6391f5c32d9c69d2a47ea670b442974b53935d1edc7fd64eb21e047a839171b",
)
UPGRADED = EventType(
    "Upgraded(address indexed implementation)",
    "bc7cd75a20ee27fd9adebab32041f755214dbc6bffa90cc0225b39da2e5c2d3b",
)
BEACON_UPGRADED = EventType(
    "BeaconUpgraded(address indexed beacon)",
    "1cf3b03a6cf19fa2baba4df148e9dcabedea7f8a5c07840e207e5c089be95d3e",
)
ADMIN_CHANGED = EventType(
    "AdminChanged(address previousAdmin, address newAdmin)",
    "7e644d79422f17c01e4894b5f4f588d331ebfa28653d42ae832dc59e38c9798f",
)
ROLE_ADMIN_CHANGED = EventType(
    "RoleAdminChanged(bytes32 indexed role, bytes32 indexed previous, bytes32 indexed adminRole)",
    "bd79b86ffe0ab8e8776151514217cd7cacd52c909f66475c3af44e129f0b00ff",
)
ADMIN_OFFERED = EventType(
    "DefaultAdminTransferScheduled(address indexed newAdmin, uint48 acceptSchedule)",
    "3377dc44241e779dd06afab5b788a35ca5f3b778836e2990bdb26a2a4b2e5ed6",
)
DELAY_CHANGED = EventType(
    "MinDelayChange(uint256 oldDuration, uint256 newDuration)",
    "11c24f4ead16507c69ac467fbd5e4eed5fb5c699626d2cc6d66421df253886d5",
)
# Other proxies: ERC-2535 diamonds, hardhat-deploy's, and those of Compound and its copies.
DIAMOND_CUT = EventType(
    "DiamondCut((address,uint8,bytes4[])[] cuts, address init, bytes data)",
    "8faa70878671ccd212d20771b795c50af8fd3ff6cf27f4bde57e5d4de0aeb673",
)
IMPLEMENTATION_UPDATED = EventType(
    "ProxyImplementationUpdated(address indexed previous, address indexed implementation)",
    "5570d70a002632a7b0b3c9304cc89efb62d8da9eca0dbd7752c83b7379068296",
)
NEW_IMPLEMENTATION = EventType(
    "NewImplementation(address previous, address implementation)",
    "d604de94d45953f9138079ec1b82d533cb2160c906d1076d1f7ed54befbca97a",
)
NEW_ADMIN = EventType(
    "NewAdmin(address previousAdmin, address newAdmin)",
    "f9ffabca9c8276e99321725bcb43fb076a6c66a54b7f21c4e8146d8519b417dc",
)
NEW_PENDING_ADMIN = EventType(
    "NewPendingAdmin(address previous, address newAdmin)",
    "ca4f2f25d0898edd99413412fb94012f9e54ec8142f9b093e7720646a95b16a9",
)
# A Safe indexes the address from version 1.4 on, and has it in the data before that.
SAFE_OWNER_ADDED = EventType(
    "AddedOwner(address indexed owner)",
    "9465fa0c962cc76958e6373a993326400c1c94f8be2fe3a952adfa7f60b2ea26",
)
SAFE_OWNER_REMOVED = EventType(
    "RemovedOwner(address indexed owner)",
    "f8d49fc529812e9a7c5c50e69c20f0dccc0db8fa95c98bc58cc9a4f1c1299eaf",
)
SAFE_MODULE_ENABLED = EventType(
    "EnabledModule(address indexed module)",
    "ecdf3a3effea5783a3c4c2140e677577666428d44ed9d474a0b3a4c9943f8440",
)
SAFE_THRESHOLD_CHANGED = EventType(
    "ChangedThreshold(uint256 threshold)",
    "610f7ff2b304ae8903c3de74c60c6ab1f7d6226b3f52c5161905bb5ad4039c93",
)
SAFE_MODULE_DISABLED = EventType(
    "DisabledModule(address indexed module)",
    "aab4fa2b463f581b2b32cb3b7e3b704b9ce37cc209b5fb4d77e593ace4054276",
)
SAFE_CODE_CHANGED = EventType(
    "ChangedMasterCopy(address singleton)",
    "75e41bc35ff1bf14d81d1d2f649c0084a0f974f9289c803ec9898eeec4c8d0b8",
)
SAFE_GUARD_CHANGED = EventType(
    "ChangedGuard(address indexed guard)",
    "1151116914515bc0891ff9047a6cb32cf902546f83066499bcf8ba33d2353fa2",
)
SAFE_MODULE_GUARD_CHANGED = EventType(
    "ChangedModuleGuard(address indexed guard)",
    "cd1966d6be16bc0c030cc741a06c6e0efaf8d00de2c8b6a9e11827e125de8bb8",
)
SAFE_HANDLER_CHANGED = EventType(
    "ChangedFallbackHandler(address indexed handler)",
    "5ac6c46c93c8d0e53714ba3b53db3e7c046da994313d7ed0d192028bc7c228b0",
)
