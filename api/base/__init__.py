"""Paths by which Paddle code imports public names."""
