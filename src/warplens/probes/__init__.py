"""What to measure in a kernel, said without regard to the machine that will run it."""
