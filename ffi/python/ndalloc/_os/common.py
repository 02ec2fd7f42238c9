"""What is the same on every system."""

# The name of an interpreter's file.
PYTHON = r"python[\d.]*t?"


def start_of(file: str) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(4096)
    except OSError:
        return b""
