from txhound.analysis.backtest import BacktestPeriod as BacktestPeriod
