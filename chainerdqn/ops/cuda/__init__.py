"""The backend for CuPy arrays: the border of the kernels in ext/cuda. Importing any of its modules needs CuPy.

Nothing here waits for the device or calls cuBLAS, so a whole update can be recorded as a CUDA graph.
"""
