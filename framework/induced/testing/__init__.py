"""For your own tests: a model's verdict as an assertion, and conformance checks of plugins."""

import lazy_loader

# On first use, since the conformance checks need JAX and `assert_healthy` may not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
