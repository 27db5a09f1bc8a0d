"""What compiling leaves behind: guards, and the code that they admit calls to."""
