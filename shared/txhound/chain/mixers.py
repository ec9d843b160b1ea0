"""Tornado Cash: what its pools and their copies log, and where the original pools are."""

from txhound.chain.networks import Chain

# Deposit(bytes32 indexed commitment, uint32 leafIndex, uint256 timestamp): it names no depositor.
DEPOSIT_TOPIC = bytes.fromhex("a945e51eec50ab98c161376f0db4cf2aeba3ec92755fe2fcd388bdbbb80ff196")
# Withdrawal(address to, bytes32 nullifierHash, address indexed relayer, uint256 fee)
WITHDRAWAL_TOPIC = bytes.fromhex("e9e508bad6d4c3227e881ca19068f099da81b5164dd6d62b2eaf1e8bc6c34931")

_POOLS = {
    Chain.ETHEREUM: """
        12d66f87a04a9e220743712ce6d9bb1b5616b8fc 47ce0c6ed5b0ce3d3a51fdb1c52dc66a7c3c2936
        910cbd523d972eb0a6f4cae4618ad62622b39dbf a160cdab225685da1d56aa342ad8841c3b53f291
        d4b88df4d29f5cedd6857912842cff3b20c8cfa3 fd8610d20aa15b7b2e3be39b396a1bc3516c7144
        07687e702b410fa43f4cb4af7fa097918ffd2730 23773e65ed146a459791799d01336db287f25334
        169ad27a470d064dede56a2d3ff727986b15d52b 0836222f2b2b24a3f36f98668ed8f0b38d1a872f
        f67721a2d8f736e75a49fdd7fad2e31d8676542a 9ad122c22b14202b4490edaf288fdb3c7cb3ff5e
        d96f2b1c14db8458374d9aca76e26c3d18364307 4736dcf1b7a3d580672cce6e7c65cd5cc9cfba9d
        d691f27f38b395864ea86cfc7253969b409c362d 178169b423a011fff22b9e3f3abea13414ddd0f1
        610b717796ad172b316836ac95a2ffad065ceab4 bb93e510bbcd0b7beb5a853875f9ec60275cf498
        22aaa7720ddd5388a3c0a3333430953c68f1849b 03893a7c7463ae47d46bc7f091665f1893656003
        2717c5e28cf931547b621a5dddb772ab6a35b701 d21be7248e0197ee08e0c20d4a96debdac3d20af
    """,
    Chain.BSC: """
        84443cfd09a48af6ef360c6976c5392ac5023a1f d47438c816c9e7f2e2888e060936a499af9582b3
        330bdfade01ee9bf63c209ee33102dd334618e0a 1e34a77868e19a6647b1f2f47b51ed72dede95dd
    """,
    Chain.POLYGON: """
        1e34a77868e19a6647b1f2f47b51ed72dede95dd df231d99ff8b6c6cbf4e9b9a945cbacef9339178
        af4c0b70b2ea9fb7487c7cbb37ada259579fe040 a5c2254e4253490c54cef0a4347fddb8f75a4998
    """,
}
_ROUTERS = {
    Chain.ETHEREUM: """
        d90e2f925da726b50c4ed8d0fb90ad053324f31b 722122df12d4e14e13ac3b6895a86e84145b6967
    """,
    Chain.BSC: "0d5550d52428e7e3175bfc9550207e4ad3859b17",
    Chain.POLYGON: "0d5550d52428e7e3175bfc9550207e4ad3859b17",
}

POOLS = {chain: frozenset(map(bytes.fromhex, text.split())) for chain, text in _POOLS.items()}
"""A log from any other address is a copy's, or a forgery."""
ROUTERS = {chain: frozenset(map(bytes.fromhex, text.split())) for chain, text in _ROUTERS.items()}
"""Most deposits are sent to one of these, which passes the money on to a pool."""
