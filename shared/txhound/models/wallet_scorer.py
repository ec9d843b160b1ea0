from txhound.models.scorers import NO_EVIDENCE as NO_EVIDENCE
from txhound.models.scorers import Scores as Scores
from txhound.models.scorers import Timer as Timer
from txhound.models.scorers import WalletScorer as WalletScorer
from txhound.models.scorers import can_alert as can_alert
from txhound.models.scorers import flagged_wallets as flagged_wallets
from txhound.models.scorers import run_model as run_model
from txhound.models.scorers import sigmoid as sigmoid
