"""Nested events, mostly as Python's own objects: parse them, flatten them and pickle them."""

import json
import pickle
import random

import pandas as pd

BATCHES, EVENTS = 3, 50_000

draw = random.Random(3).randrange
frames = []
for batch in range(BATCHES):
    events = [
        {
            "id": batch * EVENTS + number,
            "device": {"name": f"sensor-{draw(5000)}", "floor": draw(30)},
            "readings": [draw(1000) / 10 for _ in range(4)],
        }
        for number in range(EVENTS)
    ]
    message = json.dumps(events).encode()
    frame = pd.json_normalize(json.loads(message)).explode("readings")
    frames.append(pickle.dumps(frame.astype({"readings": float})))

readings = pd.concat(map(pickle.loads, frames))
highest = readings.groupby(["device.floor", "device.name"])["readings"].max()
print(len(readings), round(highest.sum()))
