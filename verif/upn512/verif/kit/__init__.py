"""What every bench is made of: pins, checks, a clocked environment and its list of tests."""
