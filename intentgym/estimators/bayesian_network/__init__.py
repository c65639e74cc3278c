"""Dynamic Bayesian networks over discrete nodes, in which one hidden node carries the state."""
