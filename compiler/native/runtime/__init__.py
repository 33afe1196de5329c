"""What runs the kernels: host code, the machine that runs that, its memory and its threads."""
