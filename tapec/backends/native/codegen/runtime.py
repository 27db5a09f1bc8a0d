"""What generated code calls for memory, the GIL and arrays: one small module, compiled once.

The memory is `arena`'s business, and all that touches Python is here.
"""

from __future__ import annotations

from tapec.backends.native.codegen import arena
from tapec.backends.native.codegen.arena import (
    CAPACITY,
    COUNT,
    HEADER,
    OBJECT,
    POLLS,
    THREAD,
    field,
)
from tapec.backends.native.loading import objects

__all__ = ["CAPACITY", "COUNT", "DECLARATIONS", "HEADER", "OBJECT", "text"]

# The GIL may take milliseconds to win back, so only so many polls look for a signal.
_POLLS_PER_SIGNAL = 32

DECLARATIONS = """
declare ptr @arena.enter()
declare void @arena.leave(ptr)
declare ptr @arena.create()
declare ptr @arena.helpers(ptr)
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
declare i1 @arena.ask(ptr)
"""


def _python_text() -> str:
    return f"""
define void @arena.hold_gil(ptr %arena) {{
  {field("thread_at", "arena", THREAD)}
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
  {field("thread_at", "arena", THREAD)}
  {field("polls_at", "arena", POLLS)}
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
  {field("object_at", "block", OBJECT)}
  %base = load ptr, ptr %object_at
  %is_undefined = icmp eq ptr %base, null
  br i1 %is_undefined, label %none, label %inspect
none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
inspect:
  {field("data_at", "base", objects.DATA)}
  {field("ndim_at", "base", objects.NDIM)}
  {field("shape_at", "base", objects.SHAPE)}
  {field("strides_at", "base", objects.STRIDES)}
  {field("flags_at", "base", objects.FLAGS)}
  %own_data = load ptr, ptr %data_at
  %own_ndim = load i32, ptr %ndim_at
  %own_shape = load ptr, ptr %shape_at
  %own_strides = load ptr, ptr %strides_at
  %own_flags = load i32, ptr %flags_at
  %same_data = icmp eq ptr %own_data, %data
  %same_ndim = icmp eq i32 %own_ndim, %ndim
  {field("descr_at", "base", objects.DESCR)}
  %descr = load ptr, ptr %descr_at
  {field("type_at", "descr", objects.DESCR_NUMBER)}
  %own_type = load i32, ptr %type_at
  %same_type = icmp eq i32 %own_type, %type
  %same_kind = and i1 %same_type, %same_ndim
  %may_be_same = and i1 %same_data, %same_kind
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

define internal i64 @item(ptr %items, i32 %k) alwaysinline {{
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
  %is_quiet = call i1 @arena.ask(ptr %ask)
  ret i1 %is_quiet
}}

; Tells whether a Python function returns True.
define i1 @arena.ask(ptr %ask) {{
  %answer = call ptr @PyObject_CallNoArgs(ptr %ask)
  call void @Py_DecRef(ptr %answer)
  %is_true = icmp eq ptr %answer, @_Py_TrueStruct
  ret i1 %is_true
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


def text() -> str:
    return arena.text() + _python_text()
