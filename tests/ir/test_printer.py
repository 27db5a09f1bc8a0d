import operator

import numpy as np

from tapec.ir import types
from tapec.ir.nodes import Effect, Var
from tapec.ir.printer import format_function
from tests.backends.python.reference import VECTOR, Builder

EXPECTED = """\
function f(%x: float64[:]):
  %0: stack = list()  # model.py:1
  %s: float64 = loop %i in range(0, 3, 1) with %s.1: float64 = 0.0:  # model.py:1
    %1: float64 = getitem(%x, %i)  # model.py:1
    push %0 <- %1  # model.py:1
    %2: bool = gt(%1, %s.1)  # model.py:1
    %s.2: float64 = if %2:  # model.py:1
      yield %1
    else:
      yield %s.1
    yield %s.2
    stop if %2
  %x[...] += %s  # model.py:2, derived
  %3: float64 = np.sum(<object>, axis=None) !opaque  # model.py:2, derived
  return %s
"""


def test_text_shows_structure_types_and_versions():
    b, x = Builder(), Var(VECTOR, "x")
    stack = b.stack()

    def body(i, s):
        item = b.item(x, i)
        b.push(stack, item)
        larger = b.call(operator.gt, item, s, type=types.BOOL)
        return [*b.branch(larger, lambda: [item], lambda: [s], ["s"]), larger]

    (s,) = b.loop(3, body, [0.0], ["s"], stops=True)
    b.at("", 2, derived=True)
    b.store(x, ..., s, accumulate=True)
    b.call(np.sum, object(), axis=None, effect=Effect.OPAQUE)
    assert format_function(b.function([x], s)) == EXPECTED
