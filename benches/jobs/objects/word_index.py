"""Build an index from each word to the lines that have it."""

import random
from collections import defaultdict

words = [f"word{number}" for number in range(300_000)]
choose = random.Random(1).choices
index = defaultdict(list)
for number in range(60_000):
    for place, word in enumerate(" ".join(choose(words, k=8)).split()):
        index[word].append((number, place))
print(len(index), max(map(len, index.values())))
