"""Write the programs' input, from a seed, into a new directory."""

import json
import random
import string
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

RNG = random.Random(1)
WORDS = ["".join(RNG.choices(string.ascii_lowercase, k=RNG.randint(3, 11))) for _ in range(16_384)]


def word() -> str:
    """As in a natural language, a word's frequency falls with its rank."""
    return WORDS[int(len(WORDS) ** RNG.random()) - 1]


def sentence() -> str:
    return " ".join(word() for _ in range(RNG.randint(1, 20)))


def order(number: int) -> dict[str, object]:
    items = [{"name": word(), "price": RNG.randrange(10_000)} for _ in range(RNG.randint(1, 7))]
    return {"id": number, "city": word(), "note": sentence(), "items": items}


def history() -> Iterator[str]:
    """Commits, for `git fast-import`, that each edit a few lines of one file."""
    files = [[sentence() for _ in range(RNG.randint(20, 600))] for _ in range(50)]
    for commit in range(800):
        number = RNG.randrange(len(files))
        lines = files[number]
        for _ in range(5):
            lines[RNG.randrange(len(lines))] = sentence()
        text = "\n".join(lines) + "\n"
        yield f"commit refs/heads/main\ncommitter <> {commit} +0000\ndata 4\nEdit\n"
        yield f"M 644 inline {number}.txt\ndata {len(text)}\n{text}\n"


def redis_commands() -> Iterator[str]:
    for number in range(40_000):
        yield f'SET note:{RNG.randrange(20_000)} "{sentence()}"\n'
        yield f'HSET city:{word()} {word()} "{sentence()}"\n'
        yield f"ZADD rank:{number % 20} {RNG.randrange(10_000)} {word()}\n"
        yield f"DEL city:{word()}\n"


def main(directory: Path) -> None:
    directory.mkdir(parents=True)
    (directory / "text.txt").write_text("".join(sentence() + "\n" for _ in range(30_000)))
    (directory / "orders.json").write_text(json.dumps([order(n) for n in range(12_000)]))
    (directory / "commands.txt").write_text("".join(redis_commands()))
    git = ["git", "--git-dir", str(directory / "history.git")]
    subprocess.run([*git, "init", "--quiet", "--bare", "--initial-branch=main"], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input="".join(history()).encode(), check=True)


main(Path(sys.argv[1]))
