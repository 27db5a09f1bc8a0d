"""What the transforms return: callables that find, or make, the code for each call."""
