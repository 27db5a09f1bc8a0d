"""Trains a small network on scikit-learn's handwritten digits, with Module and GradientTape."""

import argparse
import itertools

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from tapec import GradientTape, Module, Variable

EPOCHS, BATCH, RATE = 30, 32, 0.2


class Dense(Module):
    def __init__(self, inputs: int, outputs: int, random: np.random.Generator) -> None:
        super().__init__()
        self.weights = Variable(random.normal(0, inputs**-0.5, (inputs, outputs)))
        self.bias = Variable(np.zeros(outputs))

    def __call__(self, x):
        return x @ self.weights + self.bias


class Network(Module):
    def __init__(self, sizes: list[int], random: np.random.Generator) -> None:
        super().__init__()
        self.layers = [Dense(m, n, random) for m, n in itertools.pairwise(sizes)]

    def __call__(self, x):
        for layer in self.layers[:-1]:
            x = np.maximum(layer(x), 0.0)
        return self.layers[-1](x)


def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    chosen = shifted[np.arange(len(labels)), labels]
    return np.mean(np.log(np.exp(shifted).sum(axis=1)) - chosen)


def plot(losses: list[float], path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6, 4), layout="constrained").subplots()
    axes.semilogy(range(1, len(losses) + 1), losses)
    axes.set(xlabel="epoch", ylabel="cross-entropy", title="Training loss on the digits")
    axes.figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save the learning curve, such as loss.png")
    options = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(images / 16, labels, random_state=0)
    random = np.random.default_rng(0)
    network = Network([64, 64, 10], random)
    variables = network.trainable_variables

    losses = []
    for epoch in range(1, EPOCHS + 1):
        for batch in np.array_split(random.permutation(len(x)), len(x) // BATCH):
            with GradientTape() as tape:
                loss = cross_entropy(network(x[batch]), y[batch])
            for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
                variable.assign_sub(RATE * gradient)
        losses.append(float(cross_entropy(network(x), y)))
        if epoch % 5 == 0:
            print(f"epoch {epoch:2}  training loss {losses[-1]:.4f}")

    accuracy = np.mean(network(x_test).numpy().argmax(axis=1) == y_test)
    print(f"accuracy on {len(y_test)} held-out digits: {accuracy:.3f}")
    if options.plot:
        plot(losses, options.plot)


if __name__ == "__main__":
    main()
