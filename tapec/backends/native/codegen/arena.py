"""The text of the functions that hand out memory.

Each call of a region takes an arena from an idle list, so that threads and re-entrant calls have
their own. An arena keeps freed blocks by size. A block is a counted reference to its own memory, or
to a Python object. The other threads of a shared loop have arenas of their own, which go with
the caller's. Leaving an arena drops whatever is still held, so an error unwinds by one call.
"""

from __future__ import annotations

import sys

#: The most memory that idle arenas keep between calls.
RETAINED_BYTES = 512 * 2**20
# A block's header. Its memory follows, aligned for any vector.
COUNT, NEXT_FREE, NEXT_OWNED, CLASS, OBJECT, RAW, CAPACITY, HEADER = range(0, 64, 8)
# An arena. There is a list of free blocks for each class of size, four to a doubling.
_NEXT_IDLE, THREAD, _OWNED, _LIVE, BYTES, POLLS, _HELPERS, _IS_HELPED, _FREE = range(0, 72, 8)
_CLASSES = 256
#: The most threads that share one loop, and what the arena of each keeps between calls.
MOST_HELPERS, _HELPER_BYTES = 64, 8 * 2**20

_HUGE_PAGES = """
  %is_huge = icmp uge i64 %size, 4194304
  %address = ptrtoint ptr %raw to i64
  %page = and i64 %address, -4096
  %advised = select i1 %is_huge, i64 %size, i64 0
  call i32 @madvise(i64 %page, i64 %advised, i32 14)
"""


def field(name: str, owner: str, offset: int) -> str:
    return f"%{name} = getelementptr i8, ptr %{owner}, i64 {offset}"


def text() -> str:
    return _allocation_text() + _helpers_text() + _surrender_text()


def _allocation_text() -> str:
    return f"""
@idle = internal global ptr null
@idle_bytes = internal global i64 0

define ptr @arena.create() {{
  %arena = call ptr @PyMem_RawCalloc(i64 1, i64 {_FREE + 8 * _CLASSES})
  ret ptr %arena
}}

; Frees an arena that holds no objects, which needs no GIL.
define internal void @destroy(ptr %arena) {{
  {field("owned_at", "arena", _OWNED)}
  %owned = load ptr, ptr %owned_at
  call ptr @free_blocks(ptr %owned, i64 -1)
  call void @PyMem_RawFree(ptr %arena)
  ret void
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
  {field("bytes_at", "arena", BYTES)}
  %bytes = load i64, ptr %bytes_at
  %total = load i64, ptr @idle_bytes
  %rest = sub i64 %total, %bytes
  store i64 %rest, ptr @idle_bytes
  ret ptr %arena
}}

define void @arena.leave(ptr %arena) {{
entry:
  call void @arena.hold_gil(ptr %arena)
  call void @trim_helpers(ptr %arena)
  {field("live_at", "arena", _LIVE)}
  {field("bytes_at", "arena", BYTES)}
  {field("owned_at", "arena", _OWNED)}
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
  call void @drop_helpers(ptr %arena)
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
  {field("lists", "arena", _FREE)}
  %list = getelementptr ptr, ptr %lists, i64 %class
  %spare = load ptr, ptr %list
  %is_empty = icmp eq ptr %spare, null
  br i1 %is_empty, label %request, label %reuse
reuse:
  {field("link_at", "spare", NEXT_FREE)}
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
  {field("beyond", "raw", 63)}
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  {field("made", "aligned", 64 - HEADER)}
  {field("owned_at", "arena", _OWNED)}
  {field("bytes_at", "arena", BYTES)}
  %owned = load ptr, ptr %owned_at
  %total = load i64, ptr %bytes_at
  %more = add i64 %total, %padded
  store i64 %more, ptr %bytes_at
  store ptr %made, ptr %owned_at
  {field("next_at", "made", NEXT_OWNED)}
  {field("class_at", "made", CLASS)}
  {field("object_at", "made", OBJECT)}
  {field("raw_at", "made", RAW)}
  {field("capacity_at", "made", CAPACITY)}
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

define internal void @count_live(ptr %arena, i64 %change) alwaysinline {{
  {field("live_at", "arena", _LIVE)}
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
  {field("class_at", "block", CLASS)}
  {field("link_at", "block", NEXT_FREE)}
  {field("object_at", "block", OBJECT)}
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
  {field("object_at", "block", OBJECT)}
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
  {field("from", "old", HEADER)}
  {field("to", "block", HEADER)}
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %used, i1 false)
  call void @arena.release(ptr %arena, ptr %old)
  br label %done
done:
  ret ptr %block
}}
"""


def _helpers_text() -> str:
    return f"""
; Gives the table with a place for each thread's arena, or null. The calling thread's is its own.
define ptr @arena.helpers(ptr %arena) {{
entry:
  {field("table_at", "arena", _HELPERS)}
  {field("flag_at", "arena", _IS_HELPED)}
  %old = load ptr, ptr %table_at
  %is_new = icmp eq ptr %old, null
  br i1 %is_new, label %new, label %found
new:
  %made = call ptr @PyMem_RawCalloc(i64 {MOST_HELPERS}, i64 8)
  store ptr %made, ptr %table_at
  %is_refused = icmp eq ptr %made, null
  br i1 %is_refused, label %fail, label %found
found:
  %table = phi ptr [%old, %entry], [%made, %new]
  store ptr %arena, ptr %table
  store i64 1, ptr %flag_at
  ret ptr %table
fail:
  ret ptr null
}}

define internal void @trim_helpers(ptr %arena) alwaysinline {{
  {field("flag_at", "arena", _IS_HELPED)}
  %flag = load i64, ptr %flag_at
  %is_helped = icmp ne i64 %flag, 0
  br i1 %is_helped, label %trim, label %done
trim:
  store i64 0, ptr %flag_at
  call void @free_helpers(ptr %arena, i64 {_HELPER_BYTES})
  br label %done
done:
  ret void
}}

define internal void @drop_helpers(ptr %arena) {{
  {field("table_at", "arena", _HELPERS)}
  %table = load ptr, ptr %table_at
  %has_none = icmp eq ptr %table, null
  br i1 %has_none, label %done, label %drop
drop:
  call void @free_helpers(ptr %arena, i64 -1)
  call void @PyMem_RawFree(ptr %table)
  br label %done
done:
  ret void
}}

; Frees the other threads' arenas that have more bytes than so many, or blocks still in use.
define internal void @free_helpers(ptr %arena, i64 %most) noinline {{
entry:
  {field("table_at", "arena", _HELPERS)}
  %table = load ptr, ptr %table_at
  br label %each
each:
  %thread = phi i64 [1, %entry], [%next, %onward]
  %place = getelementptr ptr, ptr %table, i64 %thread
  %helper = load ptr, ptr %place
  %is_absent = icmp eq ptr %helper, null
  br i1 %is_absent, label %onward, label %look
look:
  {field("live_at", "helper", _LIVE)}
  {field("bytes_at", "helper", BYTES)}
  %live = load i64, ptr %live_at
  %bytes = load i64, ptr %bytes_at
  %is_held = icmp ne i64 %live, 0
  %is_large = icmp sgt i64 %bytes, %most
  %goes = or i1 %is_held, %is_large
  br i1 %goes, label %free, label %onward
free:
  call void @destroy(ptr %helper)
  store ptr null, ptr %place
  br label %onward
onward:
  %next = add i64 %thread, 1
  %is_last = icmp eq i64 %next, {MOST_HELPERS}
  br i1 %is_last, label %done, label %each
done:
  ret void
}}
"""


def _surrender_text() -> str:
    return f"""
; Frees an arena, but for the blocks in use. Gives a capsule that frees those in turn, or null.
define ptr @arena.surrender(ptr %arena) {{
  call void @arena.hold_gil(ptr %arena)
  {field("owned_at", "arena", _OWNED)}
  %owned = load ptr, ptr %owned_at
  call void @drop_helpers(ptr %arena)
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
  {field("next_at", "block", NEXT_OWNED)}
  %next = load ptr, ptr %next_at
  %count = load i64, ptr %block
  %stays = icmp ugt i64 %count, %most
  br i1 %stays, label %keep, label %free
keep:
  store ptr %kept, ptr %next_at
  br label %each
free:
  {field("object_at", "block", OBJECT)}
  {field("raw_at", "block", RAW)}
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
