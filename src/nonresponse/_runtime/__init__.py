"""JIT compilation, threads, Dask, progress, memory limits and the declaration of settings."""
