"""Passes from the torch dialect to itself. Each takes a graph, and says whether it changed it."""
