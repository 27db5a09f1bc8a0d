"""The reasons for which a solver's result may have no derivative.

They are numbers, so that machine code can pass them on. Zero means that nothing is wrong.
"""

from __future__ import annotations

from tapec_runtime.errors import NoRuleError

_TEXTS: list[tuple[str, str]] = [("", "")]
_SMOOTH = "Smooth the switch, as with np.tanh, or integrate the pieces one at a time."


def _fault(cause: str, advice: str = "") -> int:
    _TEXTS.append((cause, advice))
    return len(_TEXTS) - 1


def error_for(fault: int) -> NoRuleError:
    return NoRuleError(*_TEXTS[fault])


UNFINISHED = _fault("The solver did not reach the end, so its solution has no derivative.")
UNRESOLVED = _fault(
    "The solution's derivative cannot be integrated to the tolerance in any number of steps.",
    'If the equations are stiff, use method="Radau".',
)
MOVING_TIMES = _fault(
    "The result depends on the times at which the solver chose to step, and those move with the "
    "parameters in a way that has no derivative.",
    "Give solve_ivp the times that you need as t_eval, or use dense_output=True.",
)
STATE_WRITTEN = _fault(
    "The right-hand side changes the solver's own state, so the solution has no derivative.",
    "Have it work on a copy of the state.",
)
UNREPEATABLE = _fault(
    "The solver's function gives different values for the same arguments, so the solution has no "
    "derivative.",
    "Make random draws before solving, and put what it remembers in the state.",
)
TRIAL_KEPT = _fault(
    "A value that the solver's function kept from a trial step has no derivative.",
    "Compute it from the solution instead.",
)
BY_PRODUCT = _fault(
    "What a solver reports of its own work, such as a Jacobian, has no derivative.",
    "Compute it from the solution instead.",
)
NO_ROOT = _fault(
    "The solver did not end at a simple real root, or at a strict and smooth minimum, so its "
    "result has no derivative.",
    "Check that it converges. If it does, tighten its tolerance.",
)
SWITCH_IN_BVP = _fault(
    "The equations of a boundary value problem switch on a value that carries a derivative, and "
    "the switch's movement is not followed.",
    "Smooth the switch, as with np.tanh, or write a kink with np.maximum.",
)
NOT_SOLVED = _fault(
    "The solver did not reach a unique solution, so its result has no derivative.",
    "Allow it more iterations, or give it a preconditioner.",
)
INCOMPLETE = _fault(
    "A solve with incomplete factors has no derivative.",
    "Use them as an iterative solver's preconditioner, or use splu.",
)
REPEATED_EIGENVALUE = _fault(
    "An eigenvalue is repeated, so its eigenvector, and its own curvature, have no derivative."
)
DIVERGENT = _fault("The integral does not converge well enough to have a derivative.")

UNPLACED_JUMP = _fault(
    "The function that is integrated jumps, and tapec cannot tell how the place of the jump moves.",
    _SMOOTH,
)
COINCIDENT_JUMPS = _fault(
    "The function that is integrated has several switches at one place that do not move together.",
    _SMOOTH,
)
SLIDING = _fault(
    "The function that is integrated jumps back and forth, since both sides drive the state to "
    "the switch.",
    _SMOOTH,
)
#: First derivatives are right in spite of this one.
UNFOLLOWED_KINK = _fault(
    "The function that is integrated has a kink whose movement cannot be followed, so the result "
    "has no second derivative.",
    _SMOOTH,
)
