"""Benchmarks. The only place that imports peers such as PyTorch and cpprb, and lazily."""
