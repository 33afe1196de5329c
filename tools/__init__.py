"""The commands. Each imports the compiler only once its arguments are parsed."""
