"""The loop form: what an op computes, as a nest of loops around a scalar body."""
