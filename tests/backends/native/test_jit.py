import ctypes
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tapec.backends.native.loading import jit
from tests.backends.native.library.calling import compile_text

UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
SCALE = """
define void @scale(ptr %x) {
  %old = load <16 x double>, ptr %x
  %new = fmul <16 x double> %old, splat (double 3.0)
  store <16 x double> %new, ptr %x
  ret void
}
"""


def adding(number):
    return f"define double @f(double %x) {{ %y = fadd double %x, {number}.0 ret double %y }}"


def calling(name):
    return f"""
    declare double @{name}(double)
    define double @f(double %x) {{ %y = call double @{name}(double %x) ret double %y }}
    """


def run(code, x):
    return UNARY(code.address("f"))(x)


def test_modules_with_the_same_names_stay_apart():
    assert jit.obstacle() == ""
    one, two = compile_text(adding(1)), compile_text(adding(2))
    assert (run(one, 1.0), run(two, 1.0)) == (2.0, 3.0)


def test_symbols_come_from_the_caller_and_then_from_the_process():
    compiled = jit.compile_object(calling("cbrt"))
    negate = UNARY(lambda x: -x)
    assert run(jit.load(compiled), 8.0) == 2.0
    assert run(jit.load(compiled, {"cbrt": ctypes.cast(negate, ctypes.c_void_p).value}), 8.0) == -8


def test_data_of_the_interpreter_can_be_named():
    code = compile_text("""
    @PyExc_ValueError = external global ptr
    define ptr @f() { %e = load ptr, ptr @PyExc_ValueError ret ptr %e }
    """)
    assert ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("f"))() == id(ValueError)


def test_a_missing_symbol_is_named():
    with pytest.raises(jit.LinkError, match="no_such_function"):
        compile_text(calling("no_such_function"))


def test_invalid_text_raises_and_leaves_the_compiler_usable():
    with pytest.raises(RuntimeError):
        compile_text("define double @f() { ret i64 0 }")
    assert run(compile_text(adding(1)), 0.0) == 1.0


@pytest.mark.parametrize(
    ("target", "lanes"),
    [
        (jit.Target("x86_64-unknown-linux-gnu", "x86-64", ""), 2),
        (jit.Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"), 4),
        (jit.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f"), 8),
        (jit.Target("arm64-apple-darwin", "apple-m1", ""), 2),
    ],
)
def test_the_widest_vectors_are_used(target, lanes):
    assert target.vector_bytes == 8 * lanes
    with jit._optimized(SCALE, target) as (module, machine):
        assert machine.emit_assembly(module).count("mul") == 16 // lanes


def test_dropped_code_is_unloaded():
    code = compile_text(adding(1))
    tracker = code._tracker
    del code
    gc.collect()
    compile_text(adding(2))
    assert tracker.closed


def test_threads_compile_at_once():
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda i: run(compile_text(adding(i)), 0.0), range(24))
    assert list(found) == list(range(24))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_compile_can_compile():
    inherited, stop = compile_text(adding(1)), threading.Event()

    def keep_compiling():
        while not stop.wait(0.001):
            compile_text(SCALE)

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        for _ in range(3):
            stop.wait(0.005)
            if (child := os.fork()) == 0:
                total = 0
                try:
                    total = run(inherited, 1.0) + run(compile_text(adding(2)), 1.0)
                finally:
                    os._exit(int(total))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    finally:
        stop.set()
        thread.join()


def test_vector_stores_that_fill_a_cell_out_of_order():
    text = """
    define double @f(double %x) {
      %cell = alloca <4 x double>
      %upper = getelementptr i8, ptr %cell, i64 16
      store <2 x double> <double 1.0, double 2.0>, ptr %upper
      %square = fmul double %x, %x
      %pair = insertelement <2 x double> zeroinitializer, double %square, i64 0
      store <2 x double> %pair, ptr %cell
      %all = load <4 x double>, ptr %cell
      %sum = call double @llvm.vector.reduce.fadd.v4f64(double 0.0, <4 x double> %all)
      ret double %sum
    }
    """
    assert run(compile_text(text), 3.0) == 12.0


def test_without_llvmlite_it_imports_and_is_unavailable():
    script = (
        "import sys; sys.modules['llvmlite'] = None\n"
        "from tapec.backends.native.loading import cache, jit\n"
        "assert jit.obstacle() == 'llvmlite is not installed'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
