"""The keys that every task has."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ..registry import Registry

LENGTH_KEYS = ("epochs", "max_steps", "max_minutes")

# A stored config must mean the same files from any working folder. Path.expanduser would raise on `~typo`.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)).absolute())]  # noqa: PTH111
Precision = Literal["auto", "fp32", "bf16", "fp16"]


def listed(value: object) -> object:
    """One value stands for a list of it."""
    return [value] if isinstance(value, str | int) else value


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class DataConfig(Section):
    data_path: AbsolutePath
    val_path: AbsolutePath | None = None
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    max_val_samples: PositiveInt = 2000
    batch_size: PositiveInt = 16
    val_batch_size: PositiveInt = 32
    num_workers: NonNegativeInt = 0
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class TrainConfig(Section):
    save_path: AbsolutePath = Path()
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    max_minutes: PositiveFloat | None = None
    optimizer: Literal["adamw", "muon"] = "adamw"
    base_lr: PositiveFloat = 1e-3
    warmup_lr: NonNegativeFloat = 1e-6
    warmup_epochs: NonNegativeFloat = 1.0
    weight_decay: NonNegativeFloat = 0.05
    clip_grad: NonNegativeFloat = 1.0
    accumulate: PositiveInt = 1
    precision: Precision = "auto"
    compile: bool = False
    cuda_graphs: bool = False
    deterministic: bool = False
    max_skipped_steps: PositiveInt = 10
    val_interval: PositiveInt = 1
    save_val: bool = False
    patience: PositiveInt | None = None
    checkpoint_every: PositiveInt = 1000
    checkpoint_minutes: PositiveFloat = 5.0
    keep_last: PositiveInt = 2
    keep_best: PositiveInt = 1

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        given = [key for key in LENGTH_KEYS if getattr(self, key) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"give exactly one of {', '.join(LENGTH_KEYS)} as the run's length (found {found})")
        return self

    @model_validator(mode="after")
    def _one_pass_a_graph(self) -> Self:
        if self.cuda_graphs and self.accumulate > 1:
            raise ValueError(
                "with cuda_graphs a pass overwrites the gradients of the one before, so set accumulate to 1"
            )
        return self


class ModelConfig(Section):
    name: str


class LogConfig(Section):
    exp_name: str = "run"

    @field_validator("exp_name")
    @classmethod
    def _one_folder(cls, name: str) -> str:
        if "/" in name or "\\" in name:
            raise ValueError("it names one folder, so it takes no slash; choose the place with train.save_path")
        return name


class Config(Section):
    task: str
    data: DataConfig
    train: TrainConfig
    model: ModelConfig
    log: LogConfig
    _notes: tuple[str, ...] = ()

    @classmethod
    def for_model(cls, name: str | None, source: object) -> type["Config"]:
        """The schema to use with `model.name`, for a task whose models have keys and defaults of their own."""
        return cls

    @property
    def notes(self) -> tuple[str, ...]:
        """What the log should say of the files that this was read from."""
        return self._notes

    @property
    def run_folder(self) -> Path:
        return self.train.save_path / "runs" / f"{self.log.exp_name}_{self.data.seed}"


SCHEMAS: Registry[type[Config]] = Registry(
    "task", tuple(f"{__package__}.{name}" for name in ("afm", "networks", "scenes"))
)
