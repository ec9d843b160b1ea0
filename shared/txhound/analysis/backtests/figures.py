from txhound.analysis.backtest_figures import DetectorFigures as DetectorFigures
from txhound.analysis.backtest_figures import Statistic as Statistic
