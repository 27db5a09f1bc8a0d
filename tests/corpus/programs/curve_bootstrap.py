"""Value of a bond on a discount curve bootstrapped from par swap quotes."""

import numpy as np


class Curve:
    def __init__(self):
        self.times = [0.0]
        self.log_df = [0.0]

    def add(self, t, df):
        self.times.append(t)
        self.log_df.append(np.log(df))

    def discount(self, t):
        return np.exp(np.interp(t, self.times, self.log_df))


def loss(quotes, coupon):
    curve = Curve()
    annuity = 0.0
    for year in sorted(quotes):
        par = quotes[year] / 100
        df = (1 - par * annuity) / (1 + par)
        curve.add(float(year), df)
        annuity += df
    dates = [0.3 + 0.5 * i for i in range(9)]
    return sum(coupon / 2 * curve.discount(t) for t in dates) + 100 * curve.discount(dates[-1])


def make_args():
    return {1: 3.1, 2: 3.3, 3: 3.45, 4: 3.5, 5: 3.62}, 8.0


WRT = (0, 1)
