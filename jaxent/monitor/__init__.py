"""Estimates a network's flows over time from link counts and a few direct measurements."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
