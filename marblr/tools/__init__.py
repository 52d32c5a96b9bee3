"""The users' jobs, whose results print, render and save themselves."""
