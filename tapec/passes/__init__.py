"""IR passes that keep a function's meaning, and inline no rule."""
