"""How JAX programs are compiled and run. No other package may use JAX's internals."""
