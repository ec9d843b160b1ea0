from txhound.chain.clock import DAY_SECONDS as DAY_SECONDS
from txhound.chain.clock import HOUR_SECONDS as HOUR_SECONDS
