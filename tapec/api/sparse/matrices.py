"""The callables that `jacobian` and `hessian` return with `sparse=True`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from tapec.api import arguments, derivative
from tapec.api.calls import Call
from tapec.api.derivative import Derivative
from tapec.api.directional import hvp, jvp
from tapec.api.jacobians import Hessian, Jacobian
from tapec.api.sparse import layouts, probing
from tapec.api.sparse.blocks import LocalBlocks
from tapec.api.sparse.layouts import Layout, Modes
from tapec.api.sparse.patterns import NO_READS, Finder
from tapec.api.sparse.sweeps import Compressed, Declined, Recorder, Taped, flattened
from tapec.pipeline.request import TANGENT, Reads, Sweep
from tapec_runtime import vectors
from tapec_runtime.errors import (
    ArgumentError,
    CompileError,
    ExportError,
    OptionError,
    complex_to_sparse,
)
from tapec_runtime.singular import moves

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from tapec.api.specialisation import Specialisation
    from tapec.inspection.explanation import Explanation

R = TypeVar("R")

#: The points beside a singular one are this far away, relative to its size.
_STEP = 2.0**-16


class _Result(NamedTuple):
    matrix: Any
    aux: Any
    #: The call may be at a singular point, where the path that it takes may lack some entries.
    is_doubtful: bool


class _Runs:
    """Starts each run of a function from the state before the call. The last one's effects stay."""

    def __init__(self, roots: Sequence[Any]) -> None:
        from tapec_runtime.tape.snapshots import Snapshot

        self.before, self._has_run = Snapshot(roots, whole=True), False

    def __call__(self) -> None:
        if self._has_run:
            self.before.restore()
        self._has_run = True


def _no_rewind() -> None:
    pass


class SparseJacobian(Derivative, Generic[R]):
    """Gives a `csr_array`, over the flattened leaves of the result and of the arguments."""

    _name = "sparse jacobian"
    _is_hessian = False

    def __init__(self, primal: Any, wrt: Any, has_aux: bool, backend: str) -> None:
        if backend == "replay":
            raise OptionError('sparse=True has no backend="replay".')
        super().__init__(primal, wrt, has_aux, backend)
        self._parts: dict[Sweep, Any] = {}
        self._finder = self._finder_for(Reads.SHARED)
        self._layout: Layout | None = None
        self._blocks: LocalBlocks | None = None
        #: What made the latest call's last sweep, and the layout that it was for.
        self._shown: tuple[Derivative, Layout | None] | None = None

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> R: ...

    def _finder_for(self, reads: Reads) -> Finder:
        sweep = Sweep(self._is_hessian and reads is not Reads.LISTED, reads, is_quiet=True)
        return Finder(Recorder(self.primal, self._wrt, self._has_aux, self._backend, sweep))

    def _dispatch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if TANGENT in kwargs:
            raise ArgumentError(f"With sparse=True no argument can be passed as `{TANGENT}=`.")
        call = Call(*arguments.bind(self.primal, self._wrt, args, kwargs))
        rewind: Callable[[], None] = _no_rewind
        refusal = None
        try:
            code, inputs = self._code_for(call)
            rewind = self._rewind_for(call, code)
            found = self._compiled(call, rewind, self._finder.kept(code, inputs))
        except Declined as declined:
            refusal = declined.error
        else:
            return (found.matrix, found.aux) if self._has_aux else found.matrix
        if refusal and not self._is_auto:
            raise refusal
        found = self._by_tape(call, rewind, refusal)
        return (found.matrix, found.aux) if self._has_aux else found.matrix

    def _fits(self, most: Callable[[int, int], float], /, *args: Any, **kwargs: Any) -> bool:
        """Tell whether compiled code soon finds a pattern of at `most(rows, columns)` entries."""
        call = Call(*arguments.bind(self.primal, self._wrt, args, kwargs))
        rewind: Callable[[], None] = _no_rewind
        try:
            rewind = self._rewind_for(call, self._code_for(call)[0])
            pattern = self._finder.find(call, rewind, most=most).pattern
        except Declined:
            rewind()
            return False
        return bool(pattern.nnz <= most(*pattern.shape))

    def _code_for(self, call: Call) -> tuple[Specialisation, Any]:
        """Return the code that records a call's pattern, and its inputs. May raise `Declined`."""
        if self._backend == "tape" or derivative.is_under_tape(call.args, call.kwargs):
            raise Declined
        return self._finder.code_for(call)

    def _roots(self, call: Call) -> tuple[Any, ...]:
        return self.primal, *call.args, *call.kwargs.values()

    def _rewind_for(self, call: Call, code: Specialisation) -> Callable[[], None]:
        """Compiled code runs more than once, so the function's effects have to be undone."""
        if code.can_run_twice:
            return _no_rewind
        from tapec.api.probers import conduct_of
        from tapec_runtime.tape import repeats

        runs = _Runs(self._roots(call))
        hides_output = repeats.may_print(runs.before) and conduct_of(code).runs_unknown_code
        if hides_output or not repeats.can_undo(runs.before):
            cause = "The function has effects that cannot be undone, so its pattern needs the tape."
            raise Declined(CompileError(cause, 'Use backend="auto".', code.outcome.location))
        return runs

    def _compiled(self, call: Call, rewind: Callable[[], None], kept: Any) -> _Result:
        if self._blocks and (found := self._by_blocks(self._blocks, call)):
            return found
        shape = kept or self._finder.find(call, rewind)
        modes = Modes(True, shape.is_real and not self._is_hessian, self._is_hessian)
        layout = self._layout
        if not (layout and layout.pattern is shape.pattern):
            layout = self._layout = Layout(shape.pattern, layouts.cheapest(shape.pattern, modes))
            if rewind is _no_rewind and LocalBlocks.may_beat(layout):
                finders = map(self._finder_for, (Reads.LISTED, Reads.SEPARATE))
                blocks = self._blocks or LocalBlocks(*finders)
                self._blocks = blocks if blocks.plan(call, layout, modes) else None
                if self._blocks and (found := self._by_blocks(self._blocks, call)):
                    return found
        found = self._swept(layout, call, rewind)
        if not found.is_doubtful:
            return found
        if self._is_singular(call, rewind):
            around = _around(call, rewind, lambda moved: self._finder.find(moved, rewind).pattern)
            return self._swept(_widened(layout, around, modes), call, rewind)
        return found if rewind is _no_rewind else self._swept(layout, call, rewind)

    def _is_singular(self, call: Call, rewind: Callable[[], None]) -> bool:
        """Tell whether the points around a call change its derivative along any direction."""
        from tapec_runtime.tape import repeats

        backend = self._backend if rewind is _no_rewind else "tape"  # It can hold output back.
        transform = hvp if self._is_hessian else jvp
        product = transform(self.primal, self._wrt, has_aux=self._has_aux, backend=backend)
        rewind()
        point = vectors.numbers_in(given := call.at(call.slots))
        tangent = vectors.as_tangent(moves.direction(point, seed=1), given)
        with repeats.repeating():
            tangent = tangent if isinstance(self._wrt, tuple) else tangent[0]
            product(*call.args, **call.kwargs, tangent=tangent)
        return bool(product._mendings)

    def _by_blocks(self, blocks: LocalBlocks, call: Call) -> _Result | None:
        with contextlib.suppress(Declined):
            if planned := blocks.planned_for(call):
                found = self._swept(planned.layout, call, _no_rewind, planned.reads)
                is_singular = found.is_doubtful and self._is_singular(call, _no_rewind)
                return None if is_singular else found
        return None

    def _swept(
        self, layout: Layout, call: Call, rewind: Callable[[], None], reads: np.ndarray = NO_READS
    ) -> _Result:
        kind = Reads.SHARED if reads is NO_READS else Reads.SEPARATE
        aux, is_doubtful = None, False

        def results() -> Iterator[np.ndarray]:
            nonlocal aux, is_doubtful
            for batch in layout.batches:
                is_quiet = rewind is not _no_rewind and batch is not layout.batches[-1]
                part = self._part(Sweep(self._is_hessian, kind, is_quiet, *batch[:2]))
                self._shown, given = (part, layout), {TANGENT: (reads, batch.colours)}
                before = part._doubts
                rewind()
                found = part(*call.args, **call.kwargs, **given)
                found, aux = found if self._has_aux else (found, None)
                is_doubtful |= part._doubts != before
                yield flattened(found)

        return _Result(layout.matrix(results()), aux, is_doubtful)

    def _part(self, sweep: Sweep) -> Any:
        if sweep not in self._parts:
            options = self._wrt, self._has_aux, self._backend, sweep
            self._parts[sweep] = Compressed(self.primal, *options)
        return self._parts[sweep]

    def _by_tape(self, call: Call, rewind: Callable[[], None], refusal: Any) -> _Result:
        from tapec_runtime.tape import repeats

        taped = Taped(self.primal, self._wrt, self._has_aux, self._backend, self._is_hessian)
        taped._work, taped._has_warned = self._work, self._has_warned
        rewind = _Runs(self._roots(call)) if rewind is _no_rewind else rewind
        rewind()
        found = taped._counted(None, refusal, *_real(call))
        assert taped.layout
        if taped._doubts:
            with repeats.repeating():
                if self._is_singular(call, rewind):
                    around = _around(call, rewind, lambda moved: taped.pattern(*moved))
                    taped.layout = _widened(taped.layout, around, taped.modes)
                rewind()
                found = taped._taped(*call)
        self._work, self._has_warned = taped._work, taped._has_warned
        self._shown = taped, taped.layout
        found, aux = found if self._has_aux else (found, None)
        return _Result(taped.layout.matrix(map(np.ravel, found)), aux, False)

    def sparsity(self, /, *args: Any, **kwargs: Any) -> csr_array:
        """Return the matrix's pattern.

        Parameters
        ----------
        *args, **kwargs
            Those of a call, which is made.

        Returns
        -------
        scipy.sparse.csr_array
            Holds True at each entry.

        Examples
        --------
        >>> import numpy as np
        >>> import tapec
        >>> jacobian = tapec.jacobian(lambda x: x[1:] * x[:-1], sparse=True)
        >>> print(jacobian.sparsity(np.zeros(3)).toarray())
        [[ True  True False]
         [False  True  True]]
        """
        matrix: Any = self(*args, **kwargs)
        matrix = matrix[0] if self._has_aux else matrix
        return layouts.with_data(matrix, np.ones(matrix.nnz, bool))

    def _shown_for(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Derivative, Any, Any]:
        """Return what makes the last sweep, and its call. Which that is depends on the pattern."""
        if args or kwargs:
            from tapec_runtime.tape import repeats

            runs = _Runs((self.primal, *args, *kwargs.values()))
            with repeats.repeating():
                runs()
                self(*args, **kwargs)
                runs()
        if self._shown and isinstance(self._shown[0], Compressed):
            return self._shown[0], (), {}
        dense = Hessian if self._is_hessian else Jacobian
        backend = "tape" if self._shown else self._backend
        return dense(self.primal, self._wrt, self._has_aux, backend), args, kwargs

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """Return, as Python, the sweep that finds the entries, with a lane for each colour."""
        shown, args, kwargs = self._shown_for(args, kwargs)
        return shown.source(*args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Show where each line runs, how many entries there are, and what finds them."""
        from tapec.api.explaining import explain

        shown, args, kwargs = self._shown_for(args, kwargs)
        layout = self._shown and self._shown[1]
        facts = {"Pattern": layout.summary()} if layout else {}
        return explain(shown, args, kwargs, repr(self), facts)

    def export(self, path: Any, /, *args: Any, **kwargs: Any) -> None:
        raise ExportError(
            "A sparse derivative cannot be exported, since finding its pattern needs tapec.",
            "Export `jvp` or `hvp`, and keep the result of `.sparsity()`.",
        )


class SparseHessian(SparseJacobian[R]):
    _name = "sparse hessian"
    _is_hessian = True


def _real(call: Call) -> Call:
    if any(map(np.iscomplexobj, vectors.numbers_in(call.at(call.slots)))):
        raise complex_to_sparse()
    return call


def _around(call: Call, rewind: Callable[[], None], find: Callable[[Call], Any]) -> Iterator[Any]:
    """Yield the patterns a little to each side of a call, where it may take other branches."""
    for step in (_STEP, -_STEP):
        rewind()
        point = vectors.numbers_in(given := call.at(call.slots))
        moved = moves.moved(point, step * moves.direction(point))
        with contextlib.suppress(Exception):  # That side is outside the function's domain.
            yield find(call.replacing(call.slots, vectors.with_numbers(given, moved)))


def _widened(layout: Layout, patterns: Iterator[Any], modes: Modes) -> Layout:
    pattern = probing.canonical(functools.reduce(lambda a, b: a + b, patterns, layout.pattern))
    return Layout(pattern, layouts.cheapest(pattern, modes))
