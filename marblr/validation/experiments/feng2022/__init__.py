"""The experiments of Feng et al. (2022): three simulated scenarios and the COPD study."""
