"""What pods share through Redis."""
