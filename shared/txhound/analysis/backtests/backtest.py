from txhound.analysis.backtest import Backtest as Backtest
from txhound.analysis.backtest import backtest as backtest
