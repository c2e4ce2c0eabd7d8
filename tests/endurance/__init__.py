"""Long checks under load. Run them with `tests/run -m slow -s tests/endurance` to see their figures."""
