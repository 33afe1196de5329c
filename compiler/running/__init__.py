"""Programs: models made ready to run, and the interfaces that applications call them through."""
