"""Regret against the locked model and against an oracle, with its bounds."""

from marblr.validation.regret.regrets import type_i_regret, type_ii_regret

__all__ = ["type_i_regret", "type_ii_regret"]
