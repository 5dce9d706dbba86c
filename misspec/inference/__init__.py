"""One model, many data sets: the compiler and the samplers. It knows nothing of studies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["samplers"])
