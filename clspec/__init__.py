"""What the OpenCL and SYCL specifications promise, and what real drivers do.

`__init__.pyi` lists the public names. Each is imported on first use, because every worker process
imports this package too.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
