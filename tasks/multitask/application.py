"""What `predict`, `export`, `demo` and the reports do with a multi-task model."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.array_types import Floats
from unraster.configs.multitask import CLASS_MAPS
from unraster.dataloading.io.folders import find_images
from unraster.dataloading.io.photos import photo_size, read_photo
from unraster.dataloading.multitask.dataset import DenseBatch, zoom_and_normalise
from unraster.dataloading.multitask.labels import DenseMaps, encode_label, label_path, normals_to_rgb
from unraster.errors import InputError
from unraster.metrics.multitask import DensePrediction
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.models.multitask.base import resize_maps
from unraster.runtime.device import autocast
from unraster.runtime.files import write_bytes
from unraster.runtime.output_names import require_distinct_names
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.multitask.task import MultitaskTask, decode_map
from unraster.tasks.prediction import Output, PredictionRunner, WorkItem, check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PIXELS = 25_000_000
_THUMBNAIL_SIDE = 320  # pixels, to which a report's maps are roughly subsampled


@APPLICATIONS.register("multitask")
class MultitaskApplication(Application):
    """Takes photographs, and writes a folder for each map, laid out as labels are."""

    legend = "Each photograph is followed by its predicted maps."
    handles_existing_outputs = True
    task: MultitaskTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task, out, zoom = self.task, request.out, self.task.config.data.zoom
        if out.suffix.lower() in (".png", ".jpg", ".json", ".jsonl", ".npy", ".npz", ".csv") or out.is_file():
            raise InputError(f"--out {out}: give a folder. It gets a folder for each map, with a file for each image.")
        check_output_suffix(request, [out.suffix.lower()])
        runner = PredictionRunner(request, shared=False)

        def plan_photo(photo: Path) -> list[WorkItem]:
            width, height = photo_size(photo)
            if width * height * max(1, zoom) ** 2 > _MAX_PIXELS:
                raise InputError(f"{photo} has over {_MAX_PIXELS // 10**6} million pixels. Shrink it, or cut it up.")
            outputs = [Output(label_path(out, photo.stem, name), name) for name in task.outputs]
            return [WorkItem(photo, width * height, outputs)]

        def predict_photo(item: WorkItem, report_progress: ReportProgress) -> Iterator[tuple[Output, bytes]]:
            image = read_photo(item.source)
            with torch.inference_mode(), autocast(task.device, dtype):
                maps = net(zoom_and_normalise(image, zoom)[None].to(task.device), list(task.outputs))
            for output in item.outputs:
                name = output.part
                (full_size,) = resize_maps(maps[name].float(), (image.height, image.width))
                yield output, encode_label(name, decode_map(name, full_size))
            report_progress(1)

        photos = runner.check_inputs(request.inputs, lambda path: [files[0] for files in find_images(path).values()])
        require_distinct_names([photo.stem for photo in photos], out)
        runner.run(
            runner.check_inputs(photos, plan_photo), predict_photo, lambda parts, path: write_bytes(path, *parts)
        )
        count = len({path.stem for path in runner.written_paths})
        return runner.summarise(f"{', '.join(task.outputs)} of {count} image(s)", place=out)

    def examples(self, predictions: list[DensePrediction], batch: DenseBatch) -> Iterator[Example]:
        name = next((name for name in self.task.outputs if name != "edge"), "edge")  # edges are slow to score
        scorer = self.task.scorer(name)
        for path, predicted, true in predictions:
            with np.errstate(divide="ignore", invalid="ignore"):  # an image may have no label of this map
                scores = scorer.compute_scores(scorer.sum_image(predicted[name], true[name]))
            score, value = next(iter(scores.items()))
            fault = np.nan_to_num(value if name in ("normals", "depth") else 1 - value)
            step = max(1, max(true[name].shape) // _THUMBNAIL_SIDE)
            thumbnails = {key: values[..., ::step, ::step].copy() for key, values in predicted.items()}
            yield Example(f"{path.name}: {name} {score} {value:.2f}", float(fault), (path, thumbnails))

    def labelled(self, batch: DenseBatch) -> Iterator[Example]:
        for index, (path, _) in enumerate(batch.sources):
            maps = {name: labels[index].numpy() for name, labels in batch.labels.items()}
            for name in maps.keys() & {"sal", "edge"}:  # drawn as probabilities, with ignored pixels as 0
                maps[name] = (maps[name] == 1).astype(float)
            yield Example(path.name, 0, (path, maps))

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        names = list(self.task.outputs)
        height, width = self.task.config.data.crop

        def list_maps(images: Tensor) -> list[Tensor]:
            maps = net(images, names)
            return [resize_maps(maps[name], (height, width)) for name in names]

        facts = {"input": f"(1, 3, {height}, {width}), normalised as for ImageNet", "zoom": self.task.config.data.zoom}
        example = torch.randn(1, 3, height, width, generator=torch.Generator().manual_seed(0))
        return OnnxSpec(ExportWrapper(net, list_maps), example, names, facts, {})

    def draw(self, picture: tuple[Path, DenseMaps], axes: Axes) -> None:
        path, maps = picture
        panels = [_colour_map(name, values) for name, values in maps.items()]
        height, width, _ = panels[0].shape
        panels.insert(0, np.asarray(read_photo(path).resize((width, height))) / 255)
        columns = math.ceil(math.sqrt(len(panels)))
        while len(panels) % columns:
            panels.append(np.ones_like(panels[0]))
        rows = [np.hstack(panels[start : start + columns]) for start in range(0, len(panels), columns)]
        axes.imshow(np.vstack(rows).clip(0, 1))
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.multitask.synthetic import SIDE, write_rooms

        write_rooms(folder / "data", count=300, seed=0)
        write_rooms(folder / "unseen", count=24, seed=1)
        settings = {
            "data.data_path": folder / "data",
            "data.crop": [SIDE, SIDE],
            "data.max_val_samples": 16,
            "model.backbone": "resnet10t",
            "model.pretrained": False,
            "model.width": 32,
            "augment.scale": [1, 1],
            "train.max_minutes": 1.4,
            "train.base_lr": 5e-3,
            "train.warmup_epochs": 0.3,
            "train.validation": "at_end",
        }
        return settings, folder / "unseen"


def _colour_map(name: str, values: NDArray[Any]) -> Floats:
    """Return a decoded map as (H, W, 3) colours from 0 to 1."""
    from matplotlib import colormaps

    if name == "normals":
        return normals_to_rgb(values)
    if name in CLASS_MAPS:  # tab20 alternates dark and light shades; the first ten classes get the dark ones
        return colormaps["tab20"](values * 2 % 20 + values // 10 % 2)[..., :3]
    if name == "depth":
        return colormaps["magma_r"](values / (values.max() + 1e-6))[..., :3]
    return colormaps["gray"](values)[..., :3]
