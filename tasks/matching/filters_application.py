"""The goodness and outlier networks as the commands see them, when they are used without their matcher."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from unraster.dataloading.matching.results import Judged
from unraster.errors import InputError
from unraster.runtime.device import autocast
from unraster.runtime.distributed import collectives
from unraster.runtime.files import replacing, require_not_inputs
from unraster.tasks.application import APPLICATIONS, Application, Example, Request
from unraster.tasks.batch_prediction import checked_out
from unraster.tasks.matching.filters import JudgeTask

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AT_ONCE = 64


@APPLICATIONS.register("goodness")
@APPLICATIONS.register("outliers")
class JudgeApplication(Application):
    legend = "Each picture is what the network judged by. Its title has the chance that the match is good."
    task: JudgeTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        """A chance for each row of a matcher's results."""
        if len(request.inputs) > 1:
            raise InputError(
                "This model judges one file of a matcher's results. To use it on images, predict with the matcher, and "
                f"add: --override output.{self.task.config.model.name} THIS_RUN"
            )
        results = self.task.opened(request.inputs[0])
        checked_out(request, (".csv",))
        require_not_inputs([request.out], [results.path.with_suffix(".csv")])
        inputs, chances = results.file[self.task.key], []
        for start in range(0, len(inputs), _AT_ONCE):
            with torch.inference_mode(), autocast(self.task.device, dtype):
                logits = net(torch.from_numpy(inputs[start : start + _AT_ONCE]).float().to(self.task.device))
            chances += logits.mean((1, 2)).sigmoid().tolist()
        if collectives.rank() == 0:
            with replacing(request.out) as partial:
                partial.write_text("row,chance\n" + "".join(f"{row},{each:.4f}\n" for row, each in enumerate(chances)))
        return f"Wrote {len(chances)} chance(s) to {request.out}"

    def examples(self, predictions: dict[str, Any], batch: Judged) -> Iterator[Example]:
        for inputs, chance, good, row in zip(
            batch.inputs, *(each.tolist() for each in predictions.values()), strict=True
        ):
            title = f"row {row}, a {'good' if good else 'bad'} match: {chance:.2f}"
            yield Example(title, abs(chance - good) * ((chance >= 0.5) != good), inputs.mean(0))

    def draw(self, picture: Tensor, axes: Axes) -> None:
        axes.imshow(picture.cpu().numpy(), "gray")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        raise InputError("This network learns from a matcher's results. Start with: unraster demo matching")
