"""The judging of a traced program: its feeds, its nodes, and the program as a whole."""
