"""The maps of photographs as the commands see them: image files in, a folder for each map out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from unraster.dataloading.io.folders import find_images
from unraster.dataloading.io.photos import photo_size, read_upright
from unraster.dataloading.multitask.dataset import MapBatch, zoomed
from unraster.dataloading.multitask.files import encoded_map, map_file
from unraster.errors import InputError
from unraster.graphs.writing import require_distinct
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.models.multitask.networks import resized
from unraster.runtime.device import autocast
from unraster.runtime.files import write_bytes
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.multitask.task import Mapped, MultitaskTask, answer
from unraster.tasks.prediction import Output, PredictionRunner, WorkItem, check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PIXELS = 25_000_000


@APPLICATIONS.register("multitask")
class MultitaskApplication(Application):
    legend = "Each photograph is followed by its predicted maps."
    checks_outputs = True
    task: MultitaskTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task, out = self.task, request.out
        if out.suffix.lower() in (".png", ".jpg", ".json", ".jsonl", ".npy", ".npz", ".csv") or out.is_file():
            raise InputError(f"--out {out}: give a folder. It gets a folder for each map, with a file for each image.")
        check_output_suffix(request, [out.suffix.lower()])
        runner = PredictionRunner(request, shared=False)

        def check(photo: Path) -> list[WorkItem]:
            width, height = photo_size(photo)
            if width * height * max(1, task.config.data.zoom) ** 2 > _MOST_PIXELS:
                raise InputError(f"{photo} has over {_MOST_PIXELS // 10**6} million pixels. Shrink it, or cut it up.")
            return [
                WorkItem(
                    photo, width * height, [Output(map_file(out, photo.stem, name), name) for name in task.outputs]
                )
            ]

        def predict(job: WorkItem, done: ReportProgress) -> Iterator[tuple[Output, bytes]]:
            image = read_upright(job.source)
            with torch.inference_mode(), autocast(task.device, dtype):
                maps = net(zoomed(image, task.config.data.zoom)[None].to(task.device), list(task.outputs))
            for output in job.outputs:
                name = output.part
                yield output, encoded_map(name, answer(name, resized(maps[name], image.size[::-1])[0]))
            done(1)

        photos = runner.checked(request.inputs, lambda path: [files[0] for files in find_images(path).values()])
        require_distinct([photo.stem for photo in photos], out)
        runner.run(runner.checked(photos, check), predict, lambda maps, path: write_bytes(path, *maps))
        images = len({path.stem for path in runner.written})
        return runner.summary(f"{', '.join(task.outputs)} of {images} image(s)", place=out)

    def examples(self, predictions: list[Mapped], batch: MapBatch) -> Iterator[Example]:
        name = next((name for name in self.task.outputs if name != "edge"), "edge")
        tally, finish = self.task.scoring(name)
        for path, predicted, true in predictions:
            with np.errstate(divide="ignore", invalid="ignore"):
                key, value = next(iter(finish(tally(predicted[name], true[name])).items()))
            fault = np.nan_to_num(value if name in ("normals", "depth") else 1 - value)
            step = max(1, max(true[name].shape) // 320)
            small = {each: values[..., ::step, ::step].copy() for each, values in predicted.items()}
            yield Example(f"{path.name}: {name} {key} {value:.2f}", float(fault), (path, small))

    def labelled(self, batch: MapBatch) -> Iterator[Example]:
        for number, (path, _) in enumerate(batch.sources):
            maps = {name: each[number].numpy() for name, each in batch.labels.items()}
            yield Example(
                path.name, 0, (path, maps | {name: (maps[name] == 1) * 1.0 for name in ("sal", "edge") if name in maps})
            )

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        outputs, (height, width) = list(self.task.outputs), self.task.config.data.crop
        facts = {"input": f"(1, 3, {height}, {width}), normalised as for ImageNet", "zoom": self.task.config.data.zoom}
        example = torch.randn(1, 3, height, width, generator=torch.Generator().manual_seed(0))
        return OnnxSpec(
            ExportWrapper(net, lambda images: list(net(images, outputs).values())), example, outputs, facts, {}
        )

    def draw(self, picture: tuple[Path, dict[str, NDArray[Any]]], axes: Axes) -> None:
        from matplotlib import colormaps

        path, predicted = picture
        height, width = next(iter(predicted.values())).shape[-2:]
        panels = [np.asarray(read_upright(path).resize((width, height))) / 255]
        for name, values in predicted.items():
            if name == "normals":
                panels.append((values.transpose(1, 2, 0) + 1) / 2)
            elif values.dtype == np.uint8:
                panels.append(colormaps["tab20"](values * 2 % 20 + values // 10 % 2)[..., :3])
            else:
                depth = name == "depth"
                panels.append(
                    colormaps["magma_r" if depth else "gray"](values / (values.max() + 1e-6 if depth else 1))[..., :3]
                )
        columns = int(np.ceil(len(panels) ** 0.5))
        panels += [np.ones_like(panels[0])] * (-len(panels) % columns)
        axes.imshow(
            np.vstack([np.hstack(panels[start : start + columns]) for start in range(0, len(panels), columns)]).clip(
                0, 1
            )
        )
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.multitask.synthetic import SIDE, write_rooms

        write_rooms(folder / "data", 300, 0)
        write_rooms(folder / "unseen", 24, 1)
        settings = {"data.data_path": folder / "data", "data.crop": [SIDE, SIDE], "data.max_val_samples": 16}
        settings |= {
            "model.backbone": "resnet10t",
            "model.pretrained": False,
            "model.width": 32,
            "augment.scale": [1, 1],
        }
        settings |= {"train.max_minutes": 1.4, "train.base_lr": 5e-3, "train.warmup_epochs": 0.3}
        return settings | {"train.validation": "at_end"}, folder / "unseen"
