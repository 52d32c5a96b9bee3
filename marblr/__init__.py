"""How far is this fast online Bayesian filter from the exact posterior, on my data?"""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, so that
# nobody waits for PyMC or ArviZ in order to run a filter.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
