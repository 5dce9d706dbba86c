"""What a result means: credible sets, performance measures, diagnostics, figures and reports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"])
