"""Classify batches of text with a small transformer."""

import torch
from torch import nn

BATCHES, WORDS, WIDTH = 12, 8000, 256

torch.manual_seed(10)
layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), nn.TransformerEncoder(layer, 4)).eval()
head = nn.Linear(WIDTH, 5)
confidence = 0.0
with torch.inference_mode():
    for _ in range(BATCHES):
        tokens = torch.randint(WORDS, (16, int(torch.randint(64, 160, ()))))
        confidence += head(model(tokens).mean(1)).softmax(1).amax(1).mean().item()
print(f"{confidence:.2f}")
