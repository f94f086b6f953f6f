"""The code that runs in a driver's process: every OpenCL call that clspec makes."""

from clspec.worker import opencl

__all__ = ["opencl"]
