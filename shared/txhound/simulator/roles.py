"""What each simulated address really is."""

from enum import StrEnum


class ActorRole(StrEnum):
    USER = "user"
    MERCHANT = "merchant"
    EXCHANGE = "exchange"
    DEPOSIT_ADDRESS = "deposit-address"
    DEPLOYER = "deployer"
    TOKEN = "token"
    NFT_COLLECTION = "nft-collection"
    ROUTER = "router"
    PHISHING_COLLECTOR = "phishing-collector"
    MULE = "mule"
    POISONER = "poisoner"
    LOOK_ALIKE = "look-alike"
    COUNTERFEIT_TOKEN = "counterfeit-token"
    POOL = "pool"
    HONEST_TOKEN = "honest-token"
    RUG_TOKEN = "rug-token"
    RUG_PULLER = "rug-puller"


# Contracts and accomplices get no label: a wallet model is neither right nor wrong to flag them.
IS_FRAUD = {
    ActorRole.PHISHING_COLLECTOR: True,
    ActorRole.USER: False,
    ActorRole.MERCHANT: False,
    ActorRole.EXCHANGE: False,
    ActorRole.DEPOSIT_ADDRESS: False,
}
IS_FRAUD_TOKEN = {ActorRole.RUG_TOKEN: True, ActorRole.HONEST_TOKEN: False}
