from txhound.tokens.features import Roles as Roles
