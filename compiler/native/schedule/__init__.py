"""Fusion and layout: which loops run together, and where their results lie."""
