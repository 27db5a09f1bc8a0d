"""Fit the local level model to the flow of the Nile, with a Kalman filter written as a plain loop.

The river's level follows a random walk, and each year's flow is the level plus noise. Durbin and
Koopman (Time Series Analysis by State Space Methods) estimate the variance of the noise at 15099
and that of the level's steps at 1469.1.
"""

import argparse
import timeit

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import nile

import tapec


def loss(log_variances, flows):
    """Return the negative log-likelihood of the flows after the first, up to a constant."""
    noise, drift = np.exp(log_variances)
    level = flows[0]
    variance = noise + drift
    total = 0.0
    for t in range(1, len(flows)):
        surprise = flows[t] - level
        spread = variance + noise
        total += 0.5 * (np.log(spread) + surprise**2 / spread)
        gain = variance / spread
        level += gain * surprise
        variance = variance * (1 - gain) + drift
    return total


def filtered_levels(noise, drift, flows):
    """Return the mean and standard deviation of each year's level, given the flows so far."""
    levels, variances = [flows[0]], [noise]
    for flow in flows[1:]:
        gain = (variances[-1] + drift) / (variances[-1] + drift + noise)
        levels.append(levels[-1] + gain * (flow - levels[-1]))
        variances.append(gain * noise)
    return np.array(levels), np.sqrt(variances)


def plot(years, flows, noise, drift, path):
    from matplotlib.figure import Figure

    levels, deviations = filtered_levels(noise, drift, flows)
    band = levels - 1.645 * deviations, levels + 1.645 * deviations
    axes = Figure(figsize=(8, 4), layout="constrained").subplots()
    axes.plot(years, flows, ".", color="0.3", label="annual flow")
    axes.plot(years, levels, label="filtered level")
    axes.fill_between(years, *band, alpha=0.2, label="90% interval of the level")
    axes.set(xlabel="year", ylabel="flow ($10^8$ m$^3$)", title="The Nile at Aswan")
    axes.legend()
    axes.figure.savefig(path, dpi=120)


def microseconds(function, *args):
    return min(timeit.repeat(lambda: function(*args), number=10, repeat=200)) / 10 * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fit, such as nile.png")
    options = parser.parse_args()

    table = nile.load().data
    years, flows = np.array(table["year"]), np.array(table["volume"], dtype=float)

    loss_and_gradient = tapec.value_and_grad(loss, backend="native")
    start = np.log([np.var(flows), np.var(flows)])
    fit = minimize(loss_and_gradient, start, args=(flows,), jac=True, tol=1e-6)
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")
    noise, drift = np.exp(fit.x)
    # The inverse Hessian is the covariance of the logarithms, so these errors are relative.
    covariance = np.linalg.inv(tapec.hessian(loss)(fit.x, flows))
    errors = np.exp(fit.x) * np.sqrt(np.diag(covariance))

    print(loss_and_gradient.source(fit.x, flows))
    print(f"Fitted with {fit.nfev} gradients.")
    print(f"noise variance      {noise:8.1f}   (Durbin and Koopman: 15099)")
    print(f"level variance      {drift:8.1f}   (Durbin and Koopman: 1469.1)")
    print(f"standard errors     {errors[0]:8.1f} and {errors[1]:.1f}")
    print(f"plain loss          {microseconds(loss, fit.x, flows):8.1f} us")
    print(f"value and gradient  {microseconds(loss_and_gradient, fit.x, flows):8.1f} us")
    if options.plot:
        plot(years, flows, noise, drift, options.plot)


if __name__ == "__main__":
    main()
