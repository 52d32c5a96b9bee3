"""Many seeded replicates of a task."""
