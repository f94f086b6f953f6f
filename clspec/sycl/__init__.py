"""Compile and run SYCL programs with Intel's DPC++, which is optional."""

from clspec.core.build import Source
from clspec.sycl.program import Program, Result, build, run
from clspec.sycl.toolchain import CompilerNotFound, compiler

__all__ = ["CompilerNotFound", "Program", "Result", "Source", "build", "compiler", "run"]
