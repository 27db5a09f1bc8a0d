"""Back ends: each turns an IR function into something callable."""
