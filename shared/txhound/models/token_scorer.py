from txhound.models.scorers import ScoredTokens as ScoredTokens
from txhound.models.scorers import TokenScorer as TokenScorer
