"""Risk-parity portfolio objective with expected-shortfall and drawdown penalties."""

import numpy as np
from scipy.special import softmax


def loss(scores, returns, tail=0.1):
    w = softmax(scores)
    cov = np.cov(returns, rowvar=False)
    share = w * (cov @ w) / (w @ cov @ w)
    pnl = returns @ w
    shortfall = -np.sort(pnl)[: int(tail * len(pnl))].mean()
    wealth = np.cumprod(1 + pnl)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    return np.std(share) + 5 * shortfall + drawdown.max()


def make_args():
    rng = np.random.default_rng(53)
    return rng.normal(0, 0.4, 5), rng.normal(0.002, 1, (50, 5)) * np.linspace(0.01, 0.04, 5)


WRT = (0,)
