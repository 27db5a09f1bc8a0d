"""Sample a hierarchical model's posterior by Hamiltonian Monte Carlo, all of it machine code.

The sampler is plain NumPy that calls `tapec.grad`, and `tapec.jit` compiles the two together. The
data are the effects of coaching in eight schools, from D. B. Rubin, "Estimation in parallel
randomized experiments", Journal of Educational Statistics 6 (1981).
"""

import argparse

import numpy as np

import tapec

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def energy(q):
    """Return minus the log posterior, for a mean, a log spread and each school's offset.

    The mean has a normal prior and the spread a half-Cauchy one, both of scale 5.
    """
    mean, spread, offsets = 5 * q[0], np.exp(q[1]), q[2:]
    total = 0.5 * q[0] ** 2 + np.log1p((spread / 5) ** 2) - q[1]
    for offset, effect, error in zip(offsets, EFFECTS, ERRORS, strict=True):
        total += 0.5 * offset**2 + 0.5 * ((effect - mean - spread * offset) / error) ** 2
    return total


slope = tapec.grad(energy)


def leapfrog(q, p, step, count):
    force = -slope(q)
    for _ in range(count):
        p = p + 0.5 * step * force
        q = q + step * p
        force = -slope(q)
        p = p + 0.5 * step * force
    return q, p


@tapec.jit
def sample(q, draws, rng):
    chain, accepted = np.empty((draws, len(q))), 0
    for draw in range(draws):
        p = rng.normal(size=len(q))
        new_q, new_p = leapfrog(q, p, rng.uniform(0.1, 0.3), 12)
        gain = energy(q) + 0.5 * p @ p - energy(new_q) - 0.5 * new_p @ new_p
        if np.log(rng.random()) < gain:
            q, accepted = new_q, accepted + 1
        chain[draw] = q
    return chain, accepted / draws


def plot(means, spreads, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.hexbin(means, spreads, gridsize=50, extent=(-8, 16, 0, 16), cmap="Blues")
    axes.set(xlabel="mean effect", ylabel="spread between schools", title="The posterior")
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100_000)
    parser.add_argument("--plot", metavar="FILE", help="save a plot, such as posterior.png")
    options = parser.parse_args()

    chain, rate = sample(np.zeros(10), options.draws, np.random.default_rng(0))
    kept = chain[len(chain) // 10 :]
    means, spreads = 5 * kept[:, 0], np.exp(kept[:, 1])
    print(f"{options.draws:,} draws, of which {rate:.0%} were accepted.")
    print(f"mean effect  {means.mean():.2f} +- {means.std():.2f}")
    print(f"spread       {spreads.mean():.2f} +- {spreads.std():.2f}")
    if options.plot:
        plot(means, spreads, options.plot)


if __name__ == "__main__":
    main()
