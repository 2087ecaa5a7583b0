from torch import nn


class Perceptron(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(
            nn.Linear(inputs, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1), nn.Flatten(0)
        )
