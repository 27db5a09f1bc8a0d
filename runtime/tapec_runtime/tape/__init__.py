"""The tape: tensors record NumPy's operations as steps, and a sweep runs their rules backwards.

| Layer | Modules |
| --- | --- |
| The record | graph, plans, steps |
| Arrays that are written | memory, access |
| Recording a call | rebinding, results, refusals, operations, shortcuts |
| Values | tensor, flat, variables |
| pandas, arrays of objects, text | labels, labelled, pandas_formulas, object_arrays, digits |
| Going backwards | batches, sweep, jacobians, nan_origins |
| The interface | gradient_tape, custom |

No derivative formula is written here.
"""
