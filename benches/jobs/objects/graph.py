"""Link many small objects, and search them breadth first."""

import random


class Node:
    def __init__(self, name: str) -> None:
        self.name = name
        self.neighbours: list[Node] = []


nodes = [Node(f"node {number}") for number in range(200_000)]
choose = random.Random(2).choices
for node in nodes:
    node.neighbours += choose(nodes, k=3)
queue, distances = [nodes[0]], {nodes[0].name: 0}
for node in queue:
    for other in node.neighbours:
        if other.name not in distances:
            distances[other.name] = distances[node.name] + 1
            queue.append(other)
print(len(distances), max(distances.values()))
