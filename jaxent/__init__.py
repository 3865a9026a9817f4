"""Maximum-entropy estimation on JAX. Each name is imported on first use, so `import` is fast."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
