"""The types of IR values. Each says what is known for certain; None means that it is not."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np

from tapec.system.lean import dataclass
from tapec_runtime.dispatch import Sealed


class Form(enum.Enum):
    """How a number is held, which decides promotion, exceptions and what `+=` does."""

    PYTHON = "python"
    NUMPY = "numpy"
    SCALAR = "scalar"  # One of the two above.
    ARRAY = "array"


@dataclass(frozen=True, eq=False)
class Num:
    """A scalar or a plain array.

    Where paths join, float64 may stand for a Python int, and int64 for any integer scalar.
    """

    dtype: np.dtype[Any] | None = None
    ndim: int | None = None
    form: Form | None = None
    #: Its dtype is not known, but is no complex one. `is_real` also asks a dtype that is known.
    real: bool = False
    #: It says float64 because a Python int has joined one. What is computed from it does not say.
    joins_int: bool = False

    def _key(self) -> tuple[Any, ...]:
        # NumPy takes None for float64 when it compares dtypes.
        is_open = self.dtype is None
        return is_open, self.dtype, self.ndim, self.form, is_open and self.real, self.joins_int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Num) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    @property
    def is_exact(self) -> bool:
        """Its dtype and rank are known, and whether it is an array."""
        return self.dtype is not None and self.ndim is not None and self.form is not None

    @property
    def is_scalar(self) -> bool:
        return self.form not in (Form.ARRAY, None)

    def __str__(self) -> str:
        name = "number" if self.dtype is None else self.dtype.name
        if self.form is Form.PYTHON:
            return name.rstrip("0123456789")
        if self.is_scalar:
            return name
        return f"{name}[{'...' if self.ndim is None else ','.join(':' * self.ndim)}]"


class _NotANumber:
    """Lets any type be asked what is known of it as a number."""

    dtype = None
    ndim = None
    form = None


@dataclass(frozen=True)
class Tuple(_NotANumber):
    """A tuple that exists at run time, such as a shape."""

    items: tuple[Type, ...]
    #: The class, which may be a namedtuple.
    kind: type = tuple

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class Container(_NotANumber):
    """A list or dict that exists at run time, because it grows or is indexed by a variable."""

    kind: type
    item: Type
    #: Where the front end saw it made. A wider item type has to be reported to each place.
    sites: frozenset[Any] = frozenset()

    def __str__(self) -> str:
        return f"{self.kind.__name__}[{self.item}]"


@dataclass(frozen=True)
class Object(_NotANumber):
    """Any other object; of exactly the class `kind`, if that is known."""

    kind: type | None = None

    def __str__(self) -> str:
        return "any" if self.kind is None else self.kind.__name__


@dataclass(frozen=True)
class Stack(_NotANumber):
    """The records that the forward sweep saves and the backward sweep takes, last in first out."""

    def __str__(self) -> str:
        return "stack"


@dataclass(frozen=True)
class Never(_NotANumber):
    """The type of a value that is never read."""

    def __str__(self) -> str:
        return "never"


class Sketch:
    """Not a type, but what stands for an argument of which only the type is known."""

    def __init__(self, kind: Num) -> None:
        self.type = kind


Type = Num | Tuple | Container | Object | Stack | Never

ANY = Object()
NEVER = Never()
NONE = Object(type(None))
BOOL = Num(np.dtype(bool), 0, Form.PYTHON)
INT = Num(np.dtype(np.int64), 0, Form.PYTHON)
FLOAT = Num(np.dtype(np.float64), 0, Form.PYTHON)
COMPLEX = Num(np.dtype(np.complex128), 0, Form.PYTHON)
_PYTHON_NUMBERS: dict[type, Num] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
#: The dtypes that stand for Python's numbers. Two classes, `long` and `longlong`, may equal int64.
PYTHON_DTYPES = tuple(map(np.dtype, _PYTHON_NUMBERS))
_NUMPY_SCALARS = [
    np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
]


def type_of(value: Any) -> Type:
    """Return the type of a real value."""
    kind = type(value)
    if kind in _PYTHON_NUMBERS:
        return _PYTHON_NUMBERS[kind]
    if kind in (np.ndarray, np.memmap) and value.dtype.kind in "biufc":
        return Num(value.dtype.newbyteorder("="), value.ndim, Form.ARRAY)
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return Num(value.dtype, 0, Form.NUMPY)
    if kind is tuple:
        return Tuple(tuple(map(type_of, value)))
    return Object(kind)


def join(a: Type, b: Type) -> Type:
    """Return the type of a value that has either type."""
    if a == b or b == NEVER:
        return a
    match a, b:
        case Never(), _:
            return b
        case Num(), Num():
            return _join_numbers(a, b)
        case Tuple(left), Tuple(right) if len(left) == len(right):
            return Tuple(tuple(map(join, left, right)), a.kind if a.kind is b.kind else tuple)
        case Container(kind, left), Container(other, right) if kind is other:
            return Container(kind, join(left, right), a.sites | b.sites)
    return ANY


def join_all(kinds: Iterable[Type]) -> Type:
    joined: Type = NEVER
    for kind in kinds:
        joined = join(joined, kind)
    return joined


def _join_numbers(a: Num, b: Num) -> Num:
    dtype, form = _join_dtypes(a, b), a.form if a.form is b.form else None
    # A scalar of NumPy's form has just the dtype that its type says.
    is_widened = dtype is not None and not same_dtype(a, b) and form is Form.NUMPY
    if a.is_scalar and b.is_scalar and (form is None or is_widened):
        form = Form.SCALAR
    is_float = dtype is not None and dtype.kind == "f"
    joins_int = is_float and any(side == INT or side.joins_int for side in (a, b))
    ndim = a.ndim if a.ndim == b.ndim else None
    return Num(dtype, ndim, form, is_real(a) and is_real(b), joins_int)


def _join_dtypes(a: Num, b: Num) -> np.dtype[Any] | None:
    if same_dtype(a, b):
        return a.dtype
    if (a == INT and same_dtype(b, FLOAT)) or (b == INT and same_dtype(a, FLOAT)):
        return FLOAT.dtype
    # Floats of two precisions round differently, a real and a complex value take different
    # cotangents, and a bool indexes unlike an int.
    return INT.dtype if all(side.is_scalar and has_dtype(side, "iu") for side in (a, b)) else None


def classes_of(kind: Num, is_guarded: bool = False) -> list[type]:
    """Return the classes that a number may have. The guard holds an input to its dtype."""
    if kind.form is Form.ARRAY:
        return [np.ndarray]

    def fits(cls: type) -> bool:
        if kind.dtype is None:
            return not (kind.real and np.dtype(cls).kind == "c")
        if np.dtype(cls) == kind.dtype:
            return True
        if is_guarded or kind.form is Form.NUMPY:
            return False
        is_widened = same_dtype(kind, INT) and issubclass(cls, np.integer)
        return is_widened or (same_dtype(kind, FLOAT) and cls is int)

    python = [float, int, bool, complex] if kind.form is not Form.NUMPY else []
    numpy = _NUMPY_SCALARS if kind.form is not Form.PYTHON else []
    return [*filter(fits, python + numpy), *[np.ndarray] * (kind.form is None)]


def is_scalar(kind: Type) -> bool:
    """Tell whether a value is certainly a number that is not an array."""
    return isinstance(kind, Num) and kind.is_scalar


def is_array(kind: Type) -> bool:
    """Tell whether a value is certainly a plain array."""
    return isinstance(kind, Num) and kind.form is Form.ARRAY


def has_dtype(kind: Type, codes: str) -> bool:
    """Tell whether a value is certainly numeric, with a dtype whose `kind` is among `codes`."""
    return isinstance(kind, Num) and kind.dtype is not None and kind.dtype.kind in codes


def is_real(kind: Type) -> bool:
    """Tell whether a value is certainly numeric, and not complex."""
    return isinstance(kind, Num) and (kind.real if kind.dtype is None else kind.dtype.kind != "c")


def same_dtype(a: Type, b: Type) -> bool:
    """Tell whether two values certainly have one dtype."""
    if not (isinstance(a, Num) and isinstance(b, Num)) or a.dtype is None or b.dtype is None:
        return False
    return a.dtype == b.dtype


def is_mutable_object(kind: Type) -> bool:
    """Tell whether a value may be an object of the user's, which is no array or container."""
    return isinstance(kind, Object) and is_mutable(kind)


def is_mutable(kind: Type) -> bool:
    """Tell whether a value may refer to memory that can be written."""
    match kind:
        case Num():
            return not kind.is_scalar
        case Tuple(items):
            return any(map(is_mutable, items))
        case Object(cls):
            fixed = (str, bytes, type(None), range, slice, type(...), type, np.dtype, Sealed)
            return cls is None or not issubclass(cls, fixed)
    return isinstance(kind, Container)


def is_differentiable(kind: Type) -> bool:
    """Tell whether a value may hold floating-point numbers."""
    match kind:
        case Num():
            return not has_dtype(kind, "biu")
        case Tuple(items):
            return any(map(is_differentiable, items))
        case Container(_, item):
            return is_differentiable(item)
    return is_mutable(kind)


def is_numpys(kind: Type) -> bool:
    """Tell whether a value is certainly an array or one of NumPy's scalars."""
    return isinstance(kind, Num) and kind.form in (Form.NUMPY, Form.ARRAY)


def gradient_type(kind: Type) -> Type:
    """Return the type in which a gradient is handed over. A scalar's is NumPy's."""
    assert isinstance(kind, Num)
    return Num(kind.dtype, 0, Form.NUMPY) if kind.is_scalar else kind


def block_type(output: Type, argument: Type) -> Num:
    """Return the type of the Jacobian of one number or array in another."""
    dtypes = [each.dtype for each in (output, argument) if not has_dtype(each, "biu")]
    dtype = None if any(each is None for each in dtypes) else np.result_type(*dtypes)
    if output.ndim is None or argument.ndim is None:
        return Num(dtype)
    ndim = output.ndim + argument.ndim
    return Num(dtype, ndim, Form.ARRAY if ndim else Form.NUMPY)
