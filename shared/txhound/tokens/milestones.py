from txhound.tokens.captures import MIN_BLOCKS as MIN_BLOCKS
from txhound.tokens.captures import MIN_RECIPIENTS as MIN_RECIPIENTS
from txhound.tokens.captures import MIN_TRANSFERS as MIN_TRANSFERS
from txhound.tokens.captures import can_alert as can_alert
from txhound.tokens.captures import has_history as has_history
