# grad on native: TypeError in table.py:_fail
# Traceback (most recent call last):
#   File "/tmp/fz/snap_k/tests/random_programs/comparison.py", line 90, in run
#     return derivative(*args)
#            ^^^^^^^^^^^^^^^^^
#   File "/tmp/fz/snap_k/tapec/derivative.py", line 93, in __call__
#     return self._dispatch(args, kwargs)
#            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^
#   File "/tmp/fz/snap_k/tapec/derivative.py", line 148, in _dispatch
#     result = found.entry(self.primal, args, kwargs)
#              ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
#   File "<tapec guard>", line 30, in entry
#   File "<tapec value_and_grad_f 95>", line 2, in value_and_grad_f
#     dw = region.run(w, s, data)
#          ^^^^^^^^^^^^^^^^^^^^^^
#   File "<random_program_49>", line 5, in f
#     for i0 in range(1, 2):
#   File "/tmp/fz/snap_k/tapec/backends/native/region.py", line 82, in _dispatch
#     return run(*args)
#            ^^^^^^^^^^
#   File "/tmp/fz/snap_k/tapec/backends/native/table.py", line 87, in _fail
#     raise error
# TypeError: A function returned another type or shape than the compiler had inferred for it. backend="numpy" makes no use of that inference.
import math
import numpy as np

def f(w, s, data):
    for i0 in range(1, 2):
        data[2::1][:] = np.sin(w[i0 + 1, 1] + s)
    return s

def make_args(seed, n, m):
    rng = np.random.default_rng(seed)
    w = rng.uniform(-1, 1, (n, m + 2)).astype(np.float32)[::-1, 1:-1]
    s = rng.uniform(-1, 1)
    data = np.frombuffer(bytearray(b' ' + rng.uniform(-1, 1, n).tobytes()), offset=1)
    return (w, s, data)
WRT = (0,)
POINTS = [(238, 6, 3)]
