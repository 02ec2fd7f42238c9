"""Train a small convolutional network on images."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def stage(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


torch.manual_seed(9)
data = TensorDataset(torch.randn(384, 3, 64, 64), torch.randint(10, (384,)))
model = nn.Sequential(stage(3, 32), stage(32, 64), nn.Flatten(), nn.Linear(64 * 16 * 16, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
for images, labels in DataLoader(data, batch_size=64, shuffle=True):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
print(f"{loss.item():.2f}")
