"""Files, and the values that programs take and give."""
