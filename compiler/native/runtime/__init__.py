"""What runs a schedule: its table of commands, its memory and its threads."""
