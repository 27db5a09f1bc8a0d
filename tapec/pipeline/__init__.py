"""The order of the stages for each transform, from a call to the IR of its derivative."""
