from txhound.analysis.backtest import known_labels as known_labels
from txhound.analysis.backtest import labels_on as labels_on
from txhound.analysis.backtest import own_lists as own_lists
from txhound.analysis.backtest import read_lists as read_lists
