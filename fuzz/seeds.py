"""How the commands name their seeds."""


def seed_range(text: str) -> range:
    """Reads `START:STOP`, or one number."""
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))
