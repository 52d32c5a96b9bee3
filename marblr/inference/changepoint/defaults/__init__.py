"""What `detect_changes` assumes, all of it taken from the series. `choice` is the entry point."""
