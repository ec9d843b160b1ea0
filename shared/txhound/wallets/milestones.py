from txhound.wallets.kernel import MIN_BLOCKS as MIN_BLOCKS
from txhound.wallets.kernel import MIN_PAYMENTS as MIN_PAYMENTS
from txhound.wallets.kernel import has_history as has_history
from txhound.wallets.kernel import is_contract as is_contract
from txhound.wallets.kernel import reach_milestone as reach_milestone
