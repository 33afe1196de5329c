"""IR as files: printing, parsing, and weights kept beside the text."""
