"""What the command refuses, so that no file can exhaust memory or time.

docs/reference/files.md lists them.
"""

LINE_BYTES = 128 << 20
#: Less than JSON's, since a row is cut into cells before they can be counted.
CSV_ROW_BYTES = 16 << 20
FIELDS = 10_000
NESTING = 1000
#: For the recipes that compare a group's rollouts in pairs.
PAIRED_GROUP = 65_536
HEADER_BYTES = 4 << 20
#: A packed file may expand by this factor, or to this size.
EXPANSION, EXPANDED_BYTES = 250, 64 << 20
#: What a row counts for besides, since even an empty one takes time and memory.
ITEM_BYTES = 32

TOO_WIDE = f"has more fields than the limit of {FIELDS}"


def too_long(place: str, limit: int = LINE_BYTES) -> ValueError:
    return ValueError(f"{place}: is longer than the limit of {limit >> 20} MiB")


def check_expansion(size: int, expanded: int) -> None:
    """A pipe has the size 0, and may go on for ever."""
    if size and expanded > max(EXPANSION * size, EXPANDED_BYTES):
        raise ValueError(
            f"unpacked: is larger than the limit of {EXPANSION} times its size; if it is sound, "
            "give it as plain JSON Lines or CSV"
        )
