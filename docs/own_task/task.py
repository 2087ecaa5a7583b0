import torch
from ignite.metrics import MeanAbsoluteError
from losses.robust import pseudo_huber

import unraster
from models import Perceptron


def read(path):
    """A row for each line of a text file of numbers."""
    return torch.tensor([[float(word) for word in line.split()] for line in path.read_text().splitlines()])


class Answers(unraster.Application):
    def predict(self, net, dtype, request):
        answers = torch.cat([net(read(path)[:, :2].to(self.task.device)) for path in request.inputs])
        request.out.write_text("".join(f"{answer:.4f}\n" for answer in answers.tolist()))
        return f"Wrote {len(answers)} answers to {request.out}"


class Regression(unraster.Task):
    """Learns the third column from the first two."""

    application, monitor = Answers, "min:error"

    def datasets(self):
        data = self.config.data
        return unraster.Splits(list(read(data.data_path)), data.val_path and list(read(data.val_path)))

    def build_model(self):
        return Perceptron(inputs=2)

    def counts(self, batch):
        return {"fit": len(batch)}

    def forward(self, model, batch):
        return model(batch[:, :2])

    def losses(self, outputs, batch):
        return {"fit": pseudo_huber(outputs - batch[:, 2]).sum()}

    def predictions(self, outputs, batch):
        return outputs, batch[:, 2]

    def metrics(self, *, calibrate):
        return {"error": MeanAbsoluteError()}
