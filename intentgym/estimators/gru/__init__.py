"""Recurrent estimators with learned weights. `benchmarks.training` trains them."""
