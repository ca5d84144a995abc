"""The kinds of job. Each says what its result depends on and how long it should take, and does the work."""
