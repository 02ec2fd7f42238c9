// Serialises, compresses and hashes messages, as a service does. These steps allocate in C++.
const { createHash } = require("node:crypto");
const { deserialize, serialize } = require("node:v8");
const { gunzipSync, gzipSync } = require("node:zlib");

const digest = createHash("sha256");
for (let id = 0; id < 1500; id++) {
  const items = Array.from({ length: (id * 37) % 100 }, (_, i) => ({ name: `item ${i}`, id }));
  const wire = gzipSync(serialize({ id, items }), { level: 1 });
  digest.update(Buffer.from(JSON.stringify(deserialize(gunzipSync(wire)))));
}
console.log(digest.digest("hex"));
