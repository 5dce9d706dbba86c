"""How wrong is a Bayesian answer when the model is wrong or the data were selected, and what to report."""

import lazy_loader

__version__ = "0.1.0"

# The stub lists the public names. They load on first use, so `misspec --help` never imports PyMC or JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
