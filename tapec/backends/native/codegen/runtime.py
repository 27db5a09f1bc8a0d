"""What generated code calls for memory, the GIL and arrays: one small module, compiled once.

Each call of a region takes an arena from an idle list, so that threads and re-entrant calls have
their own. An arena keeps freed blocks by size. A block is a counted reference to its own memory, or
to a Python object. Leaving an arena drops whatever is still held, so an error unwinds by one call.
"""

from __future__ import annotations

import functools
import sys

from tapec.backends.native import cache, jit
from tapec.backends.native.codegen import objects

#: The most memory that idle arenas keep between calls.
RETAINED_BYTES = 512 * 2**20
# A block's header. Its memory follows, aligned for any vector.
COUNT, NEXT_FREE, NEXT_OWNED, CLASS, OBJECT, RAW, CAPACITY, HEADER = range(0, 64, 8)
# An arena. There is a list of free blocks for each class of size, four to a doubling.
_NEXT_IDLE, _THREAD, _OWNED, _LIVE, _BYTES, _POLLS, _FREE = range(0, 56, 8)
_CLASSES = 256
# The GIL may take milliseconds to win back, so only so many polls look for a signal.
_POLLS_PER_SIGNAL = 32

DECLARATIONS = """
declare ptr @arena.enter()
declare void @arena.leave(ptr)
declare ptr @arena.create()
declare ptr @arena.surrender(ptr)
declare ptr @arena.allocate(ptr, i64)
declare void @arena.release(ptr, ptr)
declare ptr @arena.adopt(ptr, ptr)
declare ptr @arena.grow(ptr, ptr, i64, i64, ptr) cold
declare void @arena.hold_gil(ptr)
declare void @arena.fail(ptr, ptr, ptr, i64) cold
declare i1 @arena.poll(ptr) cold nounwind memory(inaccessiblemem: readwrite)
declare ptr @arena.new_array(ptr, i32, i32, ptr, ptr)
declare ptr @arena.box_view(ptr, i32, i32, ptr, ptr, ptr, i32)
declare i1 @arena.is_quiet(ptr, ptr, ptr)
"""

_HUGE_PAGES = """
  %is_huge = icmp uge i64 %size, 4194304
  %address = ptrtoint ptr %raw to i64
  %page = and i64 %address, -4096
  %advised = select i1 %is_huge, i64 %size, i64 0
  call i32 @madvise(i64 %page, i64 %advised, i32 14)
"""


def _at(name: str, owner: str, offset: int) -> str:
    return f"%{name} = getelementptr i8, ptr %{owner}, i64 {offset}"


def _arena_text() -> str:
    return f"""
@idle = internal global ptr null
@idle_bytes = internal global i64 0

define ptr @arena.create() {{
  %arena = call ptr @PyMem_RawCalloc(i64 1, i64 {_FREE + 8 * _CLASSES})
  ret ptr %arena
}}

define ptr @arena.enter() {{
  %arena = load ptr, ptr @idle
  %is_new = icmp eq ptr %arena, null
  br i1 %is_new, label %new, label %reuse
new:
  %made = call ptr @arena.create()
  ret ptr %made
reuse:
  %next = load ptr, ptr %arena
  store ptr %next, ptr @idle
  {_at("bytes_at", "arena", _BYTES)}
  %bytes = load i64, ptr %bytes_at
  %total = load i64, ptr @idle_bytes
  %rest = sub i64 %total, %bytes
  store i64 %rest, ptr @idle_bytes
  ret ptr %arena
}}

define void @arena.leave(ptr %arena) {{
entry:
  call void @arena.hold_gil(ptr %arena)
  {_at("live_at", "arena", _LIVE)}
  {_at("bytes_at", "arena", _BYTES)}
  {_at("owned_at", "arena", _OWNED)}
  %live = load i64, ptr %live_at
  %bytes = load i64, ptr %bytes_at
  %others = load i64, ptr @idle_bytes
  %total = add i64 %others, %bytes
  %is_large = icmp ugt i64 %total, {RETAINED_BYTES}
  %is_held = icmp ne i64 %live, 0
  %empties = or i1 %is_large, %is_held
  %first = load ptr, ptr %owned_at
  br i1 %empties, label %clear, label %park
clear:
  call ptr @free_blocks(ptr %first, i64 -1)
  call void @llvm.memset.p0.i64(ptr %arena, i8 0, i64 {_FREE + 8 * _CLASSES}, i1 false)
  br label %park
park:
  %kept = load i64, ptr %bytes_at
  %before = load i64, ptr @idle_bytes
  %after = add i64 %before, %kept
  store i64 %after, ptr @idle_bytes
  %idle = load ptr, ptr @idle
  store ptr %idle, ptr %arena
  store ptr %arena, ptr @idle
  ret void
}}

define ptr @arena.allocate(ptr %arena, i64 %wanted) {{
entry:
  %is_absurd = icmp ugt i64 %wanted, {1 << 60}
  br i1 %is_absurd, label %fail, label %classify
classify:
  %bytes = call i64 @llvm.umax.i64(i64 %wanted, i64 64)
  %last = sub i64 %bytes, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 true)
  %shift = sub i64 61, %zeros
  %leading = lshr i64 %last, %shift
  %doublings = shl i64 %shift, 2
  %class = add i64 %doublings, %leading
  {_at("lists", "arena", _FREE)}
  %list = getelementptr ptr, ptr %lists, i64 %class
  %spare = load ptr, ptr %list
  %is_empty = icmp eq ptr %spare, null
  br i1 %is_empty, label %request, label %reuse
reuse:
  {_at("link_at", "spare", NEXT_FREE)}
  %link = load ptr, ptr %link_at
  store ptr %link, ptr %list
  br label %done
request:
  %rounded = add i64 %leading, 1
  %size = shl i64 %rounded, %shift
  %padded = add i64 %size, 128
  %raw = call ptr @PyMem_RawMalloc(i64 %padded)
  %is_refused = icmp eq ptr %raw, null
  br i1 %is_refused, label %fail, label %new
new:
  {_HUGE_PAGES if sys.platform == "linux" else ""}
  {_at("beyond", "raw", 63)}
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  {_at("made", "aligned", 64 - HEADER)}
  {_at("owned_at", "arena", _OWNED)}
  {_at("bytes_at", "arena", _BYTES)}
  %owned = load ptr, ptr %owned_at
  %total = load i64, ptr %bytes_at
  %more = add i64 %total, %padded
  store i64 %more, ptr %bytes_at
  store ptr %made, ptr %owned_at
  {_at("next_at", "made", NEXT_OWNED)}
  {_at("class_at", "made", CLASS)}
  {_at("object_at", "made", OBJECT)}
  {_at("raw_at", "made", RAW)}
  {_at("capacity_at", "made", CAPACITY)}
  store ptr %owned, ptr %next_at
  store ptr %list, ptr %class_at
  store ptr null, ptr %object_at
  store ptr %raw, ptr %raw_at
  store i64 %size, ptr %capacity_at
  br label %done
done:
  %block = phi ptr [%spare, %reuse], [%made, %new]
  store i64 1, ptr %block
  call void @count_live(ptr %arena, i64 1)
  ret ptr %block
fail:
  ret ptr null
}}

define internal void @count_live(ptr %arena, i64 %change) {{
  {_at("live_at", "arena", _LIVE)}
  %live = load i64, ptr %live_at
  %now = add i64 %live, %change
  store i64 %now, ptr %live_at
  ret void
}}

define void @arena.release(ptr %arena, ptr %block) {{
  %count = load i64, ptr %block
  %left = sub i64 %count, 1
  store i64 %left, ptr %block
  %is_last = icmp eq i64 %left, 0
  br i1 %is_last, label %free, label %done
free:
  {_at("class_at", "block", CLASS)}
  {_at("link_at", "block", NEXT_FREE)}
  {_at("object_at", "block", OBJECT)}
  %list = load ptr, ptr %class_at
  %link = load ptr, ptr %list
  store ptr %link, ptr %link_at
  store ptr %block, ptr %list
  call void @count_live(ptr %arena, i64 -1)
  %object = load ptr, ptr %object_at
  %is_plain = icmp eq ptr %object, null
  br i1 %is_plain, label %done, label %drop
drop:
  store ptr null, ptr %object_at
  call void @arena.hold_gil(ptr %arena)
  call void @Py_DecRef(ptr %object)
  br label %done
done:
  ret void
}}

; Takes over a reference to an object. Gives null if the object is null, or memory has run out.
define ptr @arena.adopt(ptr %arena, ptr %object) {{
  %is_null = icmp eq ptr %object, null
  br i1 %is_null, label %fail, label %try
try:
  %block = call ptr @arena.allocate(ptr %arena, i64 0)
  %is_refused = icmp eq ptr %block, null
  br i1 %is_refused, label %fail, label %done
done:
  {_at("object_at", "block", OBJECT)}
  store ptr %object, ptr %object_at
  ret ptr %block
fail:
  call void @Py_DecRef(ptr %object)
  ret ptr null
}}

; Moves a stack to a larger block. The hint remembers the size, so that the next call starts there.
define ptr @arena.grow(ptr %arena, ptr %old, i64 %used, i64 %record, ptr %hint) {{
  %doubled = shl i64 %used, 1
  %first = shl i64 %record, 6
  %least = add i64 %doubled, %first
  %earlier = load atomic i64, ptr %hint monotonic, align 8
  %size = call i64 @llvm.umax.i64(i64 %least, i64 %earlier)
  %block = call ptr @arena.allocate(ptr %arena, i64 %size)
  %is_refused = icmp eq ptr %block, null
  br i1 %is_refused, label %done, label %move
move:
  %capped = call i64 @llvm.umin.i64(i64 %size, i64 {RETAINED_BYTES // 8})
  store atomic i64 %capped, ptr %hint monotonic, align 8
  {_at("from", "old", HEADER)}
  {_at("to", "block", HEADER)}
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %used, i1 false)
  call void @arena.release(ptr %arena, ptr %old)
  br label %done
done:
  ret ptr %block
}}
"""


def _surrender_text() -> str:
    return f"""
; Frees an arena, but for the blocks in use. Gives a capsule that frees those in turn, or null.
define ptr @arena.surrender(ptr %arena) {{
  call void @arena.hold_gil(ptr %arena)
  {_at("owned_at", "arena", _OWNED)}
  %owned = load ptr, ptr %owned_at
  call void @PyMem_RawFree(ptr %arena)
  %kept = call ptr @free_blocks(ptr %owned, i64 0)
  %capsule = call ptr @PyCapsule_New(ptr @idle, ptr null, ptr @free_capsule)
  %is_refused = icmp eq ptr %capsule, null
  br i1 %is_refused, label %fail, label %done
done:
  call i32 @PyCapsule_SetContext(ptr %capsule, ptr %kept)
  ret ptr %capsule
fail:
  call ptr @free_blocks(ptr %kept, i64 -1)
  ret ptr null
}}

define internal void @free_capsule(ptr %capsule) {{
  %kept = call ptr @PyCapsule_GetContext(ptr %capsule)
  call ptr @free_blocks(ptr %kept, i64 -1)
  ret void
}}

; Frees the blocks of a chain whose counts are at most so many, and gives a chain of the rest.
define internal ptr @free_blocks(ptr %first, i64 %most) noinline {{
entry:
  br label %each
each:
  %block = phi ptr [%first, %entry], [%next, %free], [%next, %keep]
  %kept = phi ptr [null, %entry], [%kept, %free], [%block, %keep]
  %is_last = icmp eq ptr %block, null
  br i1 %is_last, label %done, label %look
look:
  {_at("next_at", "block", NEXT_OWNED)}
  %next = load ptr, ptr %next_at
  %count = load i64, ptr %block
  %stays = icmp ugt i64 %count, %most
  br i1 %stays, label %keep, label %free
keep:
  store ptr %kept, ptr %next_at
  br label %each
free:
  {_at("object_at", "block", OBJECT)}
  {_at("raw_at", "block", RAW)}
  %object = load ptr, ptr %object_at
  %raw = load ptr, ptr %raw_at
  call void @Py_DecRef(ptr %object)
  call void @PyMem_RawFree(ptr %raw)
  br label %each
done:
  ret ptr %kept
}}

declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetContext(ptr)
declare i32 @PyCapsule_SetContext(ptr, ptr)
"""


def _python_text() -> str:
    return f"""
define void @arena.hold_gil(ptr %arena) {{
  {_at("thread_at", "arena", _THREAD)}
  %thread = load ptr, ptr %thread_at
  %is_held = icmp eq ptr %thread, null
  br i1 %is_held, label %done, label %take
take:
  store ptr null, ptr %thread_at
  call void @PyEval_RestoreThread(ptr %thread)
  br label %done
done:
  ret void
}}

; Lets go of the GIL, after looking for a signal. Gives false if a handler raised.
define i1 @arena.poll(ptr %arena) {{
  {_at("thread_at", "arena", _THREAD)}
  {_at("polls_at", "arena", _POLLS)}
  %thread = load ptr, ptr %thread_at
  %polls = load i64, ptr %polls_at
  %next = add i64 %polls, 1
  store i64 %next, ptr %polls_at
  %turn = urem i64 %next, {_POLLS_PER_SIGNAL}
  %is_due = icmp eq i64 %turn, 0
  %is_held = icmp eq ptr %thread, null
  %looks = or i1 %is_due, %is_held
  br i1 %looks, label %look, label %done
look:
  call void @arena.hold_gil(ptr %arena)
  %status = call i32 @PyErr_CheckSignals()
  %is_calm = icmp eq i32 %status, 0
  br i1 %is_calm, label %let_go, label %raised
let_go:
  %saved = call ptr @PyEval_SaveThread()
  store ptr %saved, ptr %thread_at
  br label %done
done:
  ret i1 true
raised:
  ret i1 false
}}

; Calls a Python function that raises, with some integers as bytes.
define void @arena.fail(ptr %arena, ptr %raiser, ptr %details, i64 %count) {{
  call void @arena.hold_gil(ptr %arena)
  call void @PyErr_Clear()
  %size = shl i64 %count, 3
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %details, i64 %size)
  %is_refused = icmp eq ptr %bytes, null
  br i1 %is_refused, label %done, label %raise
raise:
  call ptr @PyObject_CallOneArg(ptr %raiser, ptr %bytes)
  call void @Py_DecRef(ptr %bytes)
  br label %done
done:
  ret void
}}

; Gives a block that holds a new NumPy array.
define ptr @arena.new_array(ptr %arena, i32 %type, i32 %ndim, ptr %shape, ptr %strides) {{
  call void @arena.hold_gil(ptr %arena)
  %array = call ptr @PyArray_New(ptr @PyArray_Type, i32 %ndim, ptr %shape, i32 %type, ptr %strides,
                                 ptr null, i32 0, i32 0, ptr null)
  %block = call ptr @arena.adopt(ptr %arena, ptr %array)
  ret ptr %block
}}

; Gives a new reference to a view of the block's array, or to that array if the view is all of it.
define ptr @arena.box_view(ptr %block, i32 %type, i32 %ndim, ptr %shape, ptr %strides, ptr %data,
                           i32 %allowed) {{
entry:
  {_at("object_at", "block", OBJECT)}
  %base = load ptr, ptr %object_at
  %is_undefined = icmp eq ptr %base, null
  br i1 %is_undefined, label %none, label %inspect
none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
inspect:
  {_at("data_at", "base", objects.DATA)}
  {_at("ndim_at", "base", objects.NDIM)}
  {_at("shape_at", "base", objects.SHAPE)}
  {_at("strides_at", "base", objects.STRIDES)}
  {_at("flags_at", "base", objects.FLAGS)}
  %own_data = load ptr, ptr %data_at
  %own_ndim = load i32, ptr %ndim_at
  %own_shape = load ptr, ptr %shape_at
  %own_strides = load ptr, ptr %strides_at
  %own_flags = load i32, ptr %flags_at
  %same_data = icmp eq ptr %own_data, %data
  %same_ndim = icmp eq i32 %own_ndim, %ndim
  %may_be_same = and i1 %same_data, %same_ndim
  br i1 %may_be_same, label %each, label %view
each:
  %axis = phi i32 [0, %inspect], [%next, %compare]
  %is_done = icmp eq i32 %axis, %ndim
  br i1 %is_done, label %same, label %compare
compare:
  %next = add i32 %axis, 1
  %size = call i64 @item(ptr %shape, i32 %axis)
  %own_size = call i64 @item(ptr %own_shape, i32 %axis)
  %stride = call i64 @item(ptr %strides, i32 %axis)
  %own_stride = call i64 @item(ptr %own_strides, i32 %axis)
  %same_size = icmp eq i64 %size, %own_size
  %same_stride = icmp eq i64 %stride, %own_stride
  %is_single = icmp ule i64 %size, 1
  %same_step = or i1 %same_stride, %is_single
  %same_axis = and i1 %same_size, %same_step
  br i1 %same_axis, label %each, label %view
same:
  call void @Py_IncRef(ptr %base)
  ret ptr %base
view:
  %flags = and i32 %own_flags, %allowed
  %view_ = call ptr @PyArray_New(ptr @PyArray_Type, i32 %ndim, ptr %shape, i32 %type, ptr %strides,
                                 ptr %data, i32 0, i32 %flags, ptr null)
  %is_refused = icmp eq ptr %view_, null
  br i1 %is_refused, label %done, label %link
link:
  call void @Py_IncRef(ptr %base)
  call i32 @PyArray_SetBaseObject(ptr %view_, ptr %base)
  br label %done
done:
  ret ptr %view_
}}

define internal i64 @item(ptr %items, i32 %k) {{
  %at = getelementptr i64, ptr %items, i32 %k
  %item = load i64, ptr %at
  ret i64 %item
}}

; Tells whether `np.errstate` lets floating-point errors pass. Only a setting needs asking about.
define i1 @arena.is_quiet(ptr %variable, ptr %unset, ptr %ask) {{
  %cell = alloca ptr
  store ptr null, ptr %cell
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %cell)
  %setting = load ptr, ptr %cell
  call void @Py_DecRef(ptr %setting)
  %is_unset = icmp eq ptr %setting, %unset
  br i1 %is_unset, label %quiet, label %inquire
quiet:
  ret i1 true
inquire:
  %answer = call ptr @PyObject_CallNoArgs(ptr %ask)
  call void @Py_DecRef(ptr %answer)
  %is_quiet = icmp eq ptr %answer, @_Py_TrueStruct
  ret i1 %is_quiet
}}

@PyArray_Type = external global i8
@_Py_NoneStruct = external global i8
@_Py_TrueStruct = external global i8
declare ptr @PyArray_New(ptr, i32, ptr, i32, ptr, ptr, i32, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @PyMem_RawCalloc(i64, i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyMem_RawMalloc(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i32 @madvise(i64, i64, i32)
"""


@functools.cache
def _loaded() -> jit.Code:
    text = _arena_text() + _surrender_text() + _python_text()
    return cache.cached_code("runtime", lambda: (text, None), objects.numpy_symbols())[0]


def symbols() -> dict[str, int]:
    """Return the address of everything that generated code needs, beyond Python and the library."""
    names = [line.partition("@")[2].partition("(")[0] for line in DECLARATIONS.split("\n") if line]
    return objects.numpy_symbols() | {name: _loaded().address(name) for name in names}
