"""Parse a large JSON message, change it and print it, as a service does."""

import json

orders = [
    {"id": number, "to": {"name": f"customer {number % 997}"}, "prices": [number % 50, 2.5]}
    for number in range(60_000)
]
message = json.dumps(orders)
for _ in range(4):
    orders = json.loads(message)
    for order in orders:
        order["total"] = sum(order["prices"])
print(len(json.dumps(orders)))
