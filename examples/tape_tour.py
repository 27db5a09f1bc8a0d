"""A tour of GradientTape: gradients, Jacobians, higher orders, and steering a derivative."""

import math

import numpy as np

import tapec
from tapec import GradientTape, Tensor, Variable, constant


def show(label: str, value: Tensor | None) -> None:
    print(f"{label:<44}{None if value is None else (np.round(value.numpy(), 4) + 0.0).tolist()}")


def gradients() -> None:
    """Variables are watched of their own accord, and plain NumPy is recorded."""
    weights, unused = Variable([1.0, -2.0]), Variable(0.0)
    inputs = np.array([[1.0, 2.0], [3.0, 4.0]])
    with GradientTape() as tape:
        loss = np.mean((inputs @ weights) ** 2)
    found = tape.gradient(loss, {"weights": weights, "unused": unused})
    show("gradient of a mean square", found["weights"])
    show("gradient of what was not used", found["unused"])


def higher_orders() -> None:
    """A constant is followed once it is watched, and tapes nest."""
    x = constant(2.0)
    with GradientTape() as outer:
        outer.watch(x)
        with GradientTape() as inner:
            inner.watch(x)
            y = x**3
        slope = inner.gradient(y, x)
    show("first derivative of x**3 at 2", slope)
    show("second derivative", outer.gradient(slope, x))


def jacobians() -> None:
    """A persistent tape answers more than once."""
    polar = Variable([[2.0, 0.0], [1.0, np.pi / 2]])
    with GradientTape(persistent=True) as tape:
        radius, angle = polar.T
        points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    print(f"{'shape of the whole Jacobian':<44}{tape.jacobian(points, polar).shape}")
    show("determinant for each point", np.linalg.det(tape.batch_jacobian(points, polar)))


@tapec.custom_gradient
def rounded(x):
    """Round, but let the gradient pass straight through."""
    return np.round(x), lambda upstream: upstream


def steering() -> None:
    x = Variable(2.7)
    with GradientTape(persistent=True) as tape:
        half_stopped = x * tapec.stop_gradient(x)
        straight_through = rounded(x) ** 2
    show("x * stop_gradient(x) at 2.7", tape.gradient(half_stopped, x))
    show("round(x)**2, straight through", tape.gradient(straight_through, x))


@tapec.function
def decay(rate, steps):
    """Stores in an array and the math module need tapec.function under a tape."""
    level = np.ones(steps + 1)
    for t in range(steps):
        level[t + 1] = level[t] * math.exp(-rate)
    return level


def loops_and_writes() -> None:
    rate = Variable(0.0)
    with GradientTape() as tape:
        level = decay(rate, 3)
    show("sensitivity of each level to the rate", tape.jacobian(level, rate))


if __name__ == "__main__":
    for part in (gradients, higher_orders, jacobians, steering, loops_and_writes):
        part()
