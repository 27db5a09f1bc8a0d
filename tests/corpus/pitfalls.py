"""Small NumPy programs of the kinds that autodiff tools get wrong or refuse.

Each entry of CASES says that tapec.grad(f, wrt), applied `order` times and
called on `args`, gives `want`: same nesting, shapes and array dtypes, values to
rtol 1e-8 and atol 1e-10. `why` reads "kind of fault: detail".

Deep-copy `args` as one tuple before a call: some functions write to an
argument, and one case passes the same array twice. Some functions pass through
inf or NaN on purpose, so NumPy's floating-point warnings are expected.
"""

import functools
import math

import numpy
import numpy as np
from scipy import special

# Values that are computed and then thrown away, and awkward points.


def where_guards_sqrt(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0))


def density_patched_after_division(mass, volume):
    density = mass / volume
    density[volume == 0] = 1.0
    return np.sum(density**2)


def spring_at_its_anchor(point, anchors):
    stretch = np.linalg.norm(anchors - point, axis=1)
    return 0.5 * np.sum(stretch**2)


def polynomial_at_zero(t, coefficients):
    return np.sum(coefficients * t ** np.arange(4))


def hill_exponent_with_zero_dose(n, dose):
    bound = dose**n
    return np.sum(bound / (1.0 + bound))


def row_products_with_zeros(m):
    return np.dot(np.prod(m, axis=1), np.array([1.0, 2.0, 3.0]))


def peak_with_tie(x):
    return 3.0 * np.max(x)


def xlogy_with_zero_count(counts, p):
    return np.sum(special.xlogy(counts, p))


def occupancy_far_from_the_edge(mu, levels):
    return np.sum(1.0 / (np.exp((levels - mu) / 0.01) + 1.0))


def sinc_curvature_at_zero(x):
    return np.sinc(2.0 * x)


# Indexing, shapes and linear algebra.


def edges_share_nodes(u):
    tail = np.array([0, 0, 1, 2])
    head = np.array([1, 2, 2, 0])
    return np.sum((u[tail] - u[head]) ** 2)


def last_write_wins(v):
    slots = np.zeros(3)
    slots[np.array([2, 0, 2, 1])] = v
    return np.sum(slots**2)


def einsum_reads_a_diagonal(t, w):
    return np.sum(np.einsum("iij,j->i", t, w) ** 2)


def broadcast_then_negative_axis(column):
    cube = np.broadcast_to(column, (2, 3, 2))
    return np.sum(np.moveaxis(cube, -1, 0) * np.arange(12.0).reshape(2, 2, 3))


def real_loss_from_a_spectrum(x):
    spectrum = np.fft.rfft(x)
    return 2.0 * spectrum[1].imag + np.abs(spectrum[2]) ** 2


def det_of_rank_two_matrix(a):
    return np.linalg.det(a)


def leading_eigenvector_above_a_tie(a):
    _, vectors = np.linalg.eigh(0.5 * (a + a.T))
    return np.dot(vectors[:, -1], np.array([1.0, 2.0, 3.0])) ** 2


# Writes and aliases.


def recurrence_fills_a_buffer(rate):
    population = np.empty(4)
    population[0] = 0.5
    for year in range(1, 4):
        population[year] = rate * population[year - 1] * (1.0 - population[year - 1])
    return population[-1]


def result_of_exp_edited_in_place(x):
    y = np.exp(x)
    y -= 1.0
    y *= y
    return np.sum(y)


def update_through_second_name(x):
    state = 2.0 * x
    same = state
    same *= x
    return np.sum(state)


def update_through_a_view(x):
    grid = np.outer(x, x)
    first_column = grid.T[0]
    first_column *= 3.0
    return np.sum(grid)


def weights_changed_after_use(x):
    weights = np.ones(2)
    total = 0.0
    for k in range(1, 4):
        total = total + np.sum(weights * x**2)
        weights += k
    return total


def workspace_passed_by_caller(x, work):
    work[:] = x * x
    work[1:] += x[:-1]
    return np.dot(work, x)


def same_array_in_two_slots(a, b):
    return np.sum(a * b**2)


# Control flow.


def loop_variable_outlives_loop(x):
    total = 0.0
    for v in x:
        v = v * v
        total += v
    return total * v


def ragged_inner_loops(x, counts):
    before = x[0] * x[1]
    running = 1.0
    for n in counts:
        for j in range(n):
            running = running * x[j]
    return before / running


def best_score_with_continue(x, usable):
    best = -np.inf
    for i in range(len(x)):
        if not usable[i]:
            continue
        score = (i + 1) * x[i]
        if score > best:
            best = score
    return best**2


def _square_until(x, limit):
    tries = 0
    while tries < 2:
        x = x * x
        if x > limit:
            break
        tries += 1
    else:
        x = -x
    return x


def while_with_break_and_else(x):
    return _square_until(x, 2.0) + _square_until(x, 100.0)


def return_from_inside_loop(a):
    root = a
    for _ in range(50):
        better = 0.5 * (root + a / root)
        if abs(better - root) < 1e-13:
            return better
        root = better
    raise RuntimeError("no convergence")


def operands_with_side_effects(x):
    pending = [x[0], x[1], x[2]]
    total = x[0]
    total *= pending.pop()
    total += pending.pop() ** 2
    return total - pending.pop()


def guard_short_circuits(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * np.log(x[i + 1]) if i + 1 < len(x) and x[i + 1] > 0 else x[i]
    return total


def jitter_after_failed_cholesky(d):
    kernel = np.diag(d)
    try:
        factor = np.linalg.cholesky(kernel)
    except np.linalg.LinAlgError:
        factor = np.linalg.cholesky(kernel + 2.0 * np.eye(2))
    return np.sum(np.log(np.diag(factor)))


# Functions, arguments and names.


def closure_updates_nonlocal(x):
    total = 0.0

    def absorb(coefficient):
        nonlocal total
        total = total * x + coefficient

    for c in (2.0, 3.0, 4.0):
        absorb(c)
    return total


def _penalty(residual, power=2, *, weight=1.0):
    return weight * np.sum(residual**power)


def defaults_and_keywords(x, scale, offset=1.0, *, power=3):
    return _penalty(weight=scale, residual=x - offset) + scale**power


def nested_parameters_with_unused_leaf(params, x):
    outputs = []
    for w, b in params["layers"]:
        x = w * x + b
        outputs.append(x)
    return np.sum(np.stack(outputs))


_GAIN = 2.0


def _amplified(t):
    return _GAIN * t**2


def _slopes_at_two_gains():
    import tapec

    global _GAIN
    _GAIN = 2.0
    slope = tapec.grad(_amplified)
    early = slope(1.0)
    _GAIN = 5.0
    return early, slope(1.0)


def global_rebound_between_calls(x):
    early, late = _slopes_at_two_gains()
    return x * (early + late)


def locals_named_like_adjoints(x):
    dx = 2.0 * x
    bx = dx * x
    d_x = bx + x
    x_bar = 3.0
    adj_x = d_x * x_bar
    _t0 = adj_x - dx
    _stack = [_t0]
    tape = _stack[0] * x
    grad = tape
    return grad


def np_is_a_local_count(x):
    np = len(x)
    return numpy.sum(numpy.tanh(x)) / np


def _negated(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return -f(*args, **kwargs)

    return wrapper


@_negated
def decorator_changes_the_result(x):
    return -0.5 * np.sum((x - 1.0) ** 2)


_square, _cube = (lambda t: t**2), (lambda t: t**3)


def two_lambdas_on_one_line(x):
    return _cube(x) - 10.0 * _square(x)


_typed_at_a_prompt = eval("lambda t: t * np.sin(t)")


def callee_without_source(x):
    return np.sum(_typed_at_a_prompt(x))


# Types, randomness and nesting.


def float32_meets_int64(x):
    return np.mean(x * x * np.arange(4))


def store_into_integer_array(x):
    whole = np.zeros(3, dtype=int)
    whole[:] = x
    return np.sum(whole * x)


def math_module_and_float(x):
    return x * math.exp(x) + float(x) ** 2


def noise_drawn_in_a_loop(x):
    rng = np.random.RandomState(11)
    for _ in range(3):
        x = x * rng.uniform(0.5, 1.5)
    return x


def inner_gradient_closes_over_outer(k):
    import tapec

    def energy(q):
        return k * q**2 + k**2 * q

    return k * tapec.grad(energy)(k)


def _grow(y, rate):
    return y + rate * y * y if y > 0 else y


def curvature_through_calls_in_a_loop(rate):
    y = 1.0
    for _ in range(2):
        y = _grow(y, rate)
    return y


_TWICE = np.array([1.0, 2.0])
_X = np.array([0.5, -1.0])

CASES = [
    {
        "f": where_guards_sqrt,
        "args": (np.array([-1.0, 4.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.0, 0.25]),
        "why": "discarded value: "
        "the untaken branch is NaN, and zero times NaN leaks into the gradient",
    },
    {
        "f": density_patched_after_division,
        "args": (np.array([2.0, 3.0, 6.0]), np.array([4.0, 0.0, 2.0])),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.25, 0.0, 3.0]),
        "why": "discarded value: an infinite quotient is overwritten before it is used",
    },
    {
        "f": spring_at_its_anchor,
        "args": (np.array([1.0, 2.0]), np.array([[1.0, 2.0], [4.0, 6.0]])),
        "wrt": 0,
        "order": 1,
        "want": np.array([-3.0, -4.0]),
        "why": "zero norm: "
        "the squared norm is smooth at zero though the norm's rule divides 0 by 0",
    },
    {
        "f": polynomial_at_zero,
        "args": (0.0, np.array([5.0, 3.0, 2.0, 7.0])),
        "wrt": 0,
        "order": 1,
        "want": 3.0,
        "why": "power at zero: the constant term t**0 turns into 0 * inf",
    },
    {
        "f": hill_exponent_with_zero_dose,
        "args": (2.0, np.array([0.0, 1.0, 2.0])),
        "wrt": 0,
        "order": 1,
        "want": 4.0 * math.log(2.0) / 25.0,
        "why": "power at zero: 0**n is constant for n > 0, but the exponent's rule takes log(0)",
    },
    {
        "f": row_products_with_zeros,
        "args": (np.array([[2.0, 3.0, 4.0], [5.0, 0.0, 2.0], [0.0, 7.0, 0.0]]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([[12.0, 8.0, 6.0], [0.0, 20.0, 0.0], [0.0, 0.0, 0.0]]),
        "why": "product with zeros: dividing the product by each factor fails with one zero or two",
    },
    {
        "f": peak_with_tie,
        "args": (np.array([2.0, 5.0, 5.0, 1.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.0, 1.5, 1.5, 0.0]),
        "why": "ties: no derivative exists; PyTorch and JAX agree on an equal split",
    },
    {
        "f": xlogy_with_zero_count,
        "args": (np.array([0.0, 2.0]), np.array([0.25, 0.5])),
        "wrt": (0, 1),
        "order": 1,
        "want": (np.log([0.25, 0.5]), np.array([0.0, 4.0])),
        "why": "special value: the shortcut for a zero count must not zero its derivative",
    },
    {
        "f": occupancy_far_from_the_edge,
        "args": (0.0, np.array([-10.0, 0.0, 10.0])),
        "wrt": 0,
        "order": 1,
        "want": 25.0,
        "why": "special value: exp overflows to inf while the value and the derivative stay finite",
    },
    {
        "f": sinc_curvature_at_zero,
        "args": (0.0,),
        "wrt": 0,
        "order": 2,
        "want": -4.0 * math.pi**2 / 3.0,
        "why": "special value: "
        "patching the first derivative at zero with a constant loses the second",
    },
    {
        "f": edges_share_nodes,
        "args": (np.array([1.0, 3.0, 6.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([-24.0, -2.0, 26.0]),
        "why": "repeated index: reads of one element must add up",
    },
    {
        "f": last_write_wins,
        "args": (np.array([1.0, 2.0, 3.0, 4.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.0, 4.0, 6.0, 8.0]),
        "why": "repeated index: NumPy keeps the last write, so the earlier one gets no gradient",
    },
    {
        "f": einsum_reads_a_diagonal,
        "args": (np.arange(8.0).reshape(2, 2, 2), np.array([1.0, 2.0])),
        "wrt": 0,
        "order": 1,
        "want": np.array([[[4.0, 8.0], [0.0, 0.0]], [[0.0, 0.0], [40.0, 80.0]]]),
        "why": "shape rule: a repeated einsum subscript cannot simply be moved to the output",
    },
    {
        "f": broadcast_then_negative_axis,
        "args": (np.array([[1.0], [2.0], [3.0]]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([[18.0], [22.0], [26.0]]),
        "why": "shape rule: "
        "added and stretched axes are summed away, and a negative axis is undone",
    },
    {
        "f": real_loss_from_a_spectrum,
        "args": (np.array([1.0, 2.0, 3.0, 5.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([-6.0, 4.0, -6.0, 8.0]),
        "why": "complex intermediate: "
        "real in and real out, so no conjugation convention can excuse a sign",
    },
    {
        "f": det_of_rank_two_matrix,
        "args": (np.array([[2.0, 0.0, 1.0], [4.0, 0.0, 2.0], [1.0, 3.0, 5.0]]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([[-6.0, -18.0, 12.0], [3.0, 9.0, -6.0], [0.0, 0.0, 0.0]]),
        "why": "degenerate matrix: the cofactors exist where the inverse does not",
    },
    {
        "f": leading_eigenvector_above_a_tie,
        "args": (np.diag([1.0, 1.0, 3.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([[0.0, 0.0, 1.5], [0.0, 0.0, 3.0], [1.5, 3.0, 0.0]]),
        "why": "degenerate matrix: two equal eigenvalues give 0/0 though their vectors are unused",
    },
    {
        "f": recurrence_fills_a_buffer,
        "args": (3.0,),
        "wrt": 0,
        "order": 1,
        "want": 0.31640625,
        "why": "overwrite: each step reads the element that the step before wrote",
    },
    {
        "f": result_of_exp_edited_in_place,
        "args": (_X,),
        "wrt": 0,
        "order": 1,
        "want": 2.0 * np.expm1(_X) * np.exp(_X),
        "why": "overwrite: "
        "the result that exp's rule needs is destroyed by later in-place operators",
    },
    {
        "f": update_through_second_name,
        "args": (np.array([1.0, 3.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([4.0, 12.0]),
        "why": "alias: treating `a *= b` as `a = a * b` hides the change from the other name",
    },
    {
        "f": update_through_a_view,
        "args": (np.array([1.0, 2.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([14.0, 8.0]),
        "why": "alias: a write to a view of a view changes the base array",
    },
    {
        "f": weights_changed_after_use,
        "args": (np.array([1.0, 2.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([14.0, 28.0]),
        "why": "constant changed after use: "
        "an array with no gradient of its own still has to be saved",
    },
    {
        "f": workspace_passed_by_caller,
        "args": (np.array([1.0, 2.0, 3.0]), np.zeros(3)),
        "wrt": 0,
        "order": 1,
        "want": np.array([5.0, 16.0, 29.0]),
        "why": "scratch buffer: an argument outside wrt carries the gradient once it is written to",
    },
    {
        "f": same_array_in_two_slots,
        "args": (_TWICE, _TWICE),
        "wrt": (0, 1),
        "order": 1,
        "want": (np.array([1.0, 4.0]), np.array([2.0, 8.0])),
        "why": "same array twice: partial derivatives belong to the slot, not to the object",
    },
    {
        "f": loop_variable_outlives_loop,
        "args": (np.array([1.0, 2.0, 3.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([18.0, 36.0, 138.0]),
        "why": "loop state: the target is rebound in the body and read after the loop",
    },
    {
        "f": ragged_inner_loops,
        "args": (np.array([2.0, 3.0, 4.0]), (1, 0, 3)),
        "wrt": 0,
        "order": 1,
        "want": np.array([-1.0 / 16.0, 0.0, -1.0 / 32.0]),
        "why": "loop state: "
        "inner trip counts differ, and a value from before the loop is used after it",
    },
    {
        "f": best_score_with_continue,
        "args": (np.array([1.0, 9.0, 2.0, 0.5]), (True, False, True, True)),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.0, 0.0, 36.0, 0.0]),
        "why": "loop exit: the gradient goes to the winning pass, not the last or a skipped one",
    },
    {
        "f": while_with_break_and_else,
        "args": (1.5,),
        "wrt": 0,
        "order": 1,
        "want": -10.5,
        "why": "loop exit: one call leaves by break, the other runs the else clause",
    },
    {
        "f": return_from_inside_loop,
        "args": (9.0,),
        "wrt": 0,
        "order": 1,
        "want": 1.0 / 6.0,
        "why": "loop exit: a convergence test returns from the middle of a pass",
    },
    {
        "f": operands_with_side_effects,
        "args": (np.array([2.0, 3.0, 5.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([4.0, 6.0, 2.0]),
        "why": "evaluation order: "
        "each operand runs exactly once, and not again in the reverse pass",
    },
    {
        "f": guard_short_circuits,
        "args": (np.array([3.0, -1.0, 2.0, 4.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([1.0, math.log(2.0), math.log(4.0) - 0.5, 1.5]),
        "why": "evaluation order: "
        "hoisting out of `and` or a conditional expression runs guarded code",
    },
    {
        "f": jitter_after_failed_cholesky,
        "args": (np.array([2.0, -1.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.125, 0.5]),
        "why": "exception: the result comes from the handler, after a call that failed half way",
    },
    {
        "f": closure_updates_nonlocal,
        "args": (1.5,),
        "wrt": 0,
        "order": 1,
        "want": 9.0,
        "why": "closure: the gradient flows only through captured variables",
    },
    {
        "f": defaults_and_keywords,
        "args": (np.array([2.0, 4.0]), 2.0),
        "wrt": "scale",
        "order": 1,
        "want": 22.0,
        "why": "argument binding: wrt by name, defaults, keyword-only and out-of-order keywords",
    },
    {
        "f": nested_parameters_with_unused_leaf,
        "args": (
            {
                "layers": [(np.array([2.0, 3.0]), 0.5), (np.array([4.0, 5.0]), 1.0)],
                "spare": np.ones(3),
            },
            np.array([1.0, 2.0]),
        ),
        "wrt": 0,
        "order": 1,
        "want": {
            "layers": [(np.array([5.0, 12.0]), 11.0), (np.array([2.5, 6.5]), 2.0)],
            "spare": np.zeros(3),
        },
        "why": "container: the gradient mirrors the argument, with zeros for an unused leaf",
    },
    {
        "f": global_rebound_between_calls,
        "args": (1.0,),
        "wrt": 0,
        "order": 1,
        "want": 14.0,
        "why": "stale capture: a gradient function must read a global when called, not when built",
    },
    {
        "f": locals_named_like_adjoints,
        "args": (2.0,),
        "wrt": 0,
        "order": 1,
        "want": 76.0,
        "why": "name clash: the locals have the names that a code generator would pick",
    },
    {
        "f": np_is_a_local_count,
        "args": (_X,),
        "wrt": 0,
        "order": 1,
        "want": 0.5 / np.cosh(_X) ** 2,
        "why": "name clash: generated code cannot assume that `np` means NumPy",
    },
    {
        "f": decorator_changes_the_result,
        "args": (np.array([0.0, 3.0]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([-1.0, 2.0]),
        "why": "source lookup: inspect follows __wrapped__ to a body with the opposite sign",
    },
    {
        "f": two_lambdas_on_one_line,
        "args": (2.0,),
        "wrt": 0,
        "order": 1,
        "want": -28.0,
        "why": "source lookup: a line number does not identify a lambda",
    },
    {
        "f": callee_without_source,
        "args": (_X,),
        "wrt": 0,
        "order": 1,
        "want": np.sin(_X) + _X * np.cos(_X),
        "why": "source lookup: a function made at a prompt or by eval has no text to read",
    },
    {
        "f": float32_meets_int64,
        "args": (np.array([1.0, 2.0, 3.0, 4.0], dtype=np.float32),),
        "wrt": 0,
        "order": 1,
        "want": np.array([0.0, 1.0, 3.0, 6.0], dtype=np.float32),
        "why": "dtype: the value is float64; "
        "PyTorch and JAX agree that the gradient keeps the argument's float32",
    },
    {
        "f": store_into_integer_array,
        "args": (np.array([1.5, 2.25, 3.75]),),
        "wrt": 0,
        "order": 1,
        "want": np.array([1.0, 2.0, 3.0]),
        "why": "dtype: a store that truncates is piecewise constant and passes no gradient",
    },
    {
        "f": math_module_and_float,
        "args": (0.5,),
        "wrt": 0,
        "order": 1,
        "want": 1.5 * math.exp(0.5) + 1.0,
        "why": "Python scalar: float() and the math module silently cut the dependence",
    },
    {
        "f": noise_drawn_in_a_loop,
        "args": (2.0,),
        "wrt": 0,
        "order": 1,
        "want": float(np.prod(np.random.RandomState(11).uniform(0.5, 1.5, size=3))),
        "why": "random draw: drawing again in the reverse pass differentiates another sample",
    },
    {
        "f": inner_gradient_closes_over_outer,
        "args": (2.0,),
        "wrt": 0,
        "order": 1,
        "want": 36.0,
        "why": "nested grad: one value is both the inner argument and a captured outer variable",
    },
    {
        "f": curvature_through_calls_in_a_loop,
        "args": (0.5,),
        "wrt": 0,
        "order": 2,
        "want": 7.0,
        "why": "nested grad: the generated code for loops and calls must itself be differentiable",
    },
]
