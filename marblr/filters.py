"""The published filters. Each follows the `Filter` protocol, and needs no compiling."""

from marblr.inference.logistic.published.printed import Printed

__all__ = ["Printed"]
