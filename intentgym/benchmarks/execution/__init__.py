"""The third stage of a benchmark: `execute_cases`."""
