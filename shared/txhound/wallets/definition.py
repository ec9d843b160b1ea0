from txhound.wallets.features import OptionalData as OptionalData
