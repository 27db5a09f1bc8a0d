"""The tape: tensors record NumPy's operations as steps, and a sweep runs their rules backwards.

Imports go one way through the modules: graph, steps, memory, rebinding, operations, writes, tensor,
batches, sweep, and then the public classes. No derivative formula is written here.
"""
