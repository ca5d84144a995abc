"""A module for each format. Each takes the same blocks."""
