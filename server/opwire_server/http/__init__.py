"""HTTP itself: connections, the course of one request, and the moving of bodies."""
