from txhound.models.reasons import Forest as Forest
