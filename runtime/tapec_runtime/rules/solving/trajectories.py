"""The solution of an ODE as a formula: the planned steps, taken again on active values.

Reverse mode makes an adjoint of them, and forward mode the sensitivity equations. Each step starts
from the plan's own state, so that it stays on the same side of each switch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.kernels import constant, valued
from tapec_runtime.rules.solving import marching, meshes, runge_kutta
from tapec_runtime.rules.solving.jumps import instruments_for
from tapec_runtime.rules.solving.marching import BEGIN, END, MATRIX, RATIO, STATE, SWEEPS
from tapec_runtime.rules.solving.switches import margins_of

Rate = Callable[[Any, Any], Any]


class Trajectory(NamedTuple):
    #: For each step that is kept, after one that is not: its polynomial, and its start and length.
    pieces: Any
    spans: Any
    #: As in a `Plan`.
    borders: np.ndarray
    way: float


def states_at(trajectory: Trajectory, times: Any) -> Any:
    """Return the state at each of a vector of times, one in each row."""
    pieces, spans, borders, way = trajectory
    places = 1 + np.searchsorted(borders, way * constant(times))
    x = ((times - spans[places, 0]) / spans[places, 1])[:, None]
    y = pieces[places, -1]
    for k in range(pieces.shape[1] - 2, -1, -1):
        y = y * x + pieces[places, k]
    return y


def trajectory_of(
    solve: Any, rate: Rate, start: Any, y0: Any, course: Any, may_be_stiff: bool
) -> Trajectory:
    """Plan and follow the solution of a real system. It must be `hidden`."""
    t, kinks = constant(start), solve.order > 1
    decides = solve.decides(kinks, rate, t, constant(y0))

    def march(*args: Any) -> Any:
        return marching.march(solve, rate, may_be_stiff, decides, *args)

    def product(t: float, y: Any, v: Any) -> Any:
        return marching.jacobian_product(solve, rate, t, y, v)

    kernels = meshes.Kernels(
        solve.outlined(march, *marching.example_arguments(y0)),
        solve.outlined(product, t, y0, y0) if may_be_stiff else None,
        instruments_for(solve, kinks, rate, y0) if decides else None,
    )
    probe = constant(solve.pushed(lambda shift: y0 + shift, (t * 0,), (0.0,), True)[1])
    settings = kernels, course, (t, y0, probe), solve.order, solve.fault()
    plan = solve.on_values(meshes.example_plan(), meshes.planned, *settings)
    pieces, spans = _followed(solve, rate, plan, start, y0, may_be_stiff and plan.is_stiff, decides)
    return Trajectory(solve.result(pieces, pieces, plan.fault), spans, plan.borders, plan.way)


def _followed(
    solve: Any, rate: Rate, plan: meshes.Plan, t: Any, y: Any, is_stiff: bool, decides: bool
) -> tuple[Any, Any]:
    steps, roles, count = plan.steps, plan.roles, len(plan.borders) + 2
    method = runge_kutta.Method(*plan[-5:])
    pieces, spans = solve.blank((count, len(method.powers) + 1, len(y))), solve.blank((count, 2))
    rises = np.zeros((len(method.nodes), len(y)))
    for k in range(len(steps)):
        stages, place, margin = roles[k, 0], roles[k, 1], roles[k, 2]
        t, y = valued(steps[k, BEGIN], t), valued(steps[k, STATE:], y)
        h = steps[k, END] - t
        if decides and margin:
            distance = margins_of(solve, solve.order > 1, rate, t, y)[1][margin]
            h = valued(h, -distance / plan.speeds[k])
        if is_stiff:
            rises = runge_kutta.predictor(steps[k, RATIO]) @ rises
        for _ in range(int(steps[k, SWEEPS])):
            found = solve.blank(rises.shape)
            runge_kutta.sweep(
                rate, method, stages, (t, h, steps[k, END], y, is_stiff), rises, found
            )
            if is_stiff and not margin:
                which = int(steps[k, MATRIX])
                rises = rises + runge_kutta.correction(
                    found - rises, plan.inverses, plan.shelf, which
                )
            else:
                rises = np.copy(found)
        if place:
            pieces[place, 0], pieces[place, 1:] = y, method.powers @ rises
            spans[place, 0], spans[place, 1] = t, h
        t, y = t + h, y + method.weights @ rises
    return pieces, spans
