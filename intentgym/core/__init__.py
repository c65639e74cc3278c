"""What every layer builds on: batch axes, pytrees, random numbers, validation and the task registry."""
