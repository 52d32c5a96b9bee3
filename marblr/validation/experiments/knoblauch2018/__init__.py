"""The experiments of Knoblauch, Jewson and Damoulas (2018)."""
