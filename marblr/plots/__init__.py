"""Every plot in the reports. Each function draws on the axes it is given, and returns them."""
