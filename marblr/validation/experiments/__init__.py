"""The two papers' experiments, beside what they published."""
