"""How a posterior is computed: fast filters and exact references."""
