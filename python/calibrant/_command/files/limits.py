"""What the command refuses, so that no file can exhaust memory or time.

docs/reference/files.md lists them.
"""

LINE_BYTES = 128 << 20
FIELDS = 10_000
NESTING = 1000
#: For the recipes that compare a group's rollouts in pairs.
PAIRED_GROUP = 65_536
HEADER_BYTES = 4 << 20

TOO_LONG = f"is longer than the limit of {LINE_BYTES >> 20} MiB"
TOO_WIDE = f"has more fields than the limit of {FIELDS}"
