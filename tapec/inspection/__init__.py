"""Shows what a derivative does with the user's code: as text, in a notebook, and as a web page."""
