"""The first two stages of a benchmark: `resolve_config` and `build_cases`."""
