"""Self-contained HTML reports, laid out from the public plots."""
