"""What each kind of output needs: a set of ops, and a way to write them."""
