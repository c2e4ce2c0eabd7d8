"""State that lives in one process."""
