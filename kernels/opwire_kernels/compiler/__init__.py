"""From a job to a plan: expand, differentiate, simplify, fuse, schedule."""
