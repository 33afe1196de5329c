"""The NumPy engine, which defines what the IR means."""
