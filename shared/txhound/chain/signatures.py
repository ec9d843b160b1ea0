"""The first topics of the events that rules read. Those of mixers are in `mixers`."""

_topic = bytes.fromhex

# ERC-20: Approval(address indexed owner, address indexed spender, uint256 value)
# ERC-721 has the same signature, with the token's id as a fourth topic.
APPROVAL = _topic("8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925")
# ApprovalForAll(address indexed owner, address indexed operator, bool approved)
APPROVAL_FOR_ALL = _topic("17307eab39ab6107e8899845ad3d59bd9653f200f220920489ca2b5937696c31")
# Both index the owner, the token and the spender, and their data starts with the amount.
PERMIT2_APPROVAL = _topic("da9fa7c1b00402c17d0161b249b1ab8bbec047c5a52207b9c112deffd817036b")
PERMIT2_PERMIT = _topic("c6a377bfc4eb120024a8ac08eef205be16b817020812c73223e81d1bdb9708ec")

# Wrapped coins log these, and no Transfer: Deposit and Withdrawal(address indexed, uint256)
WRAPPED = _topic("e1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c")
UNWRAPPED = _topic("7fcf532c15f0a6db0bd6d0e038bea71d30d808c7d98cb3bf7268a95bf5081b65")

# PairCreated(address indexed token0, address indexed token1, address pair, uint256)
PAIR_CREATED = _topic("0d3648bd0f6ba80134a33ba9275ac585d9d315f0ad8355cddefde31afa28d0e9")
# Sync(uint112 reserve0, uint112 reserve1), which a pair logs just before each of the next three.
SYNC = _topic("1c411e9a96e071241c2f21f7726b17ae89e3cab4c78be50e062b03a9fffbbad1")
# Mint(address indexed sender, uint256 amount0, uint256 amount1)
MINT = _topic("4c209b5fc8ad50758f13e2e1088ba56a560dff690a1c6fef26394f4c03821c4f")
# Burn(address indexed sender, uint256 amount0, uint256 amount1, address indexed to)
BURN = _topic("dccd412f0b1252819cb1fd330b93224ca42612892bb3f4f789976e6d81936496")
# Swap(address indexed sender, amount0In, amount1In, amount0Out, amount1Out, address indexed to)
SWAP = _topic("d78ad95fa46c994b6551d0da85fc275fe613ce37657fb8d5e3d130840159d822")
V3_MINT = _topic("7a53080ba414158be7ec69b987b5fb7d07dee101fe85488f0853ae16239d0bde")
# The data of both starts with the pool's signed gains, amount0 and amount1.
V3_SWAP = _topic("c42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67")
PANCAKE_V3_SWAP = _topic("19b47279256b2a23a1665c810c8d55a1758940ee09377d4f8d26497a3577dc83")
V4_SWAP = _topic("40e9cecb9f5f1f1c5b9c97dec2917b7ee92e57ba5563708daca94dd84ad7112f")
BALANCER_SWAP = _topic("2170c741c41531aec20e7c107c24eecfdd15e69c9bb0a8dd37b1840b9e0b207b")
CURVE_EXCHANGE = _topic("8b3e96f2b889fa771c53c981b40daf005f63f637f1869f707052d15a3dd97140")

# Each has the amount lent among the first words of its data.
AAVE_V2_FLASH_LOAN = _topic("631042c832b07452973831137f2d73e395028b44b250dedc5abb0ee766e168ac")
AAVE_V3_FLASH_LOAN = _topic("efefaba5e921573100900a3ad9cf29f222d995fb3b6045797eaea7521bd8d6f0")
BALANCER_FLASH_LOAN = _topic("0d7d75e01ab95780d3cd1c8ec0dd6c2ce19e3a20427eec8bf53283b6fb8e95f0")
MORPHO_FLASH_LOAN = _topic("c76f1b4fe4396ac07a9fa55a415d4ca430e72651d37d3401f3bed7cb13fc4f12")
V3_FLASH = _topic("bdbdb71d7860376ba52b25a5028beea23581364a40522f6bcfb86bb1f2dca633")

AAVE_LIQUIDATION = _topic("e413a321e8681d831f4dbccbca790d2952b56f977908e45be37335533e005286")
COMPOUND_LIQUIDATION = _topic("298637f684da70674f26509b10f07ec2fbc77a335ab1e7d6215a4b2484d8bb52")
MORPHO_LIQUIDATION = _topic("a4946ede45d0c6f06a0f5ce92c9ad3b4751452d2fe0e25010783bcab57a67e41")

# OwnershipTransferred(address indexed previousOwner, address indexed newOwner), and its offer
OWNERSHIP_TRANSFERRED = _topic("8be0079c531659141344cd1fd0a4f28419497f9722a3daafe3b4186f6b6457e0")
OWNERSHIP_OFFERED = _topic("38d16b8cac22d99fc7c124b9cd0de2d3fa1faef420bfe791d8c362d765e22700")
# ERC-1967: Upgraded and BeaconUpgraded(address indexed), AdminChanged(address previous, address)
UPGRADED = _topic("bc7cd75a20ee27fd9adebab32041f755214dbc6bffa90cc0225b39da2e5c2d3b")
BEACON_UPGRADED = _topic("1cf3b03a6cf19fa2baba4df148e9dcabedea7f8a5c07840e207e5c089be95d3e")
ADMIN_CHANGED = _topic("7e644d79422f17c01e4894b5f4f588d331ebfa28653d42ae832dc59e38c9798f")
# RoleGranted and RoleRevoked(bytes32 indexed role, address indexed account, address indexed sender)
ROLE_GRANTED = _topic("2f8788117e7eff1d82e926ec794901d17c78024a50270940304540a733656f0d")
ROLE_REVOKED = _topic("f6391f5c32d9c69d2a47ea670b442974b53935d1edc7fd64eb21e047a839171b")
# A Safe indexes the address from version 1.4 on, and has it in the data before that.
SAFE_OWNER_ADDED = _topic("9465fa0c962cc76958e6373a993326400c1c94f8be2fe3a952adfa7f60b2ea26")
SAFE_OWNER_REMOVED = _topic("f8d49fc529812e9a7c5c50e69c20f0dccc0db8fa95c98bc58cc9a4f1c1299eaf")
SAFE_MODULE_ENABLED = _topic("ecdf3a3effea5783a3c4c2140e677577666428d44ed9d474a0b3a4c9943f8440")
SAFE_THRESHOLD_CHANGED = _topic("610f7ff2b304ae8903c3de74c60c6ab1f7d6226b3f52c5161905bb5ad4039c93")
