"""The keys that every task has."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from ..errors import suggestion
from ..registry import Registry

LENGTH_KEYS = ("epochs", "max_steps", "max_minutes")


def listed(value: object) -> object:
    """One value stands for a list of it."""
    return [value] if isinstance(value, str | int) else value


def _with_direction(text: str) -> str:
    direction, _, name = text.partition(":")
    if direction not in ("max", "min") or not name:
        raise ValueError(f"say whether more or less of it is better, as max:{name or text} or min:{name or text}")
    return text


def weights_of(**defaults: float) -> Any:
    """The type of `train.loss_weights` for a recipe: the terms that a config leaves out keep these weights."""

    def completed(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for name in given.keys() - defaults.keys():
            raise ValueError(f"{name} is not a term of the loss. {suggestion(name, defaults).removesuffix('.')}")
        return {**defaults, **given}

    return BeforeValidator(completed)


# A stored config must mean the same files from any working folder. Path.expanduser would raise on `~typo`.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)).absolute())]  # noqa: PTH111
Precision = Literal["auto", "fp32", "bf16", "fp16"]
OptimizerName = Literal["sgd", "adam", "adamw", "muon"]
ScheduleName = Literal["polynomial", "cosine", "step", "one_cycle", "constant"]
Share = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
Monitor = Annotated[str, AfterValidator(_with_direction)]
Weights = dict[str, NonNegativeFloat]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class DataConfig(Section):
    data_path: AbsolutePath
    val_path: AbsolutePath | None = None
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    max_val_samples: PositiveInt = 2000
    batch_size: PositiveInt = 16
    val_batch_size: PositiveInt | None = None
    num_workers: NonNegativeInt = 0
    seed: Annotated[int, Field(lt=2**63)] = 0

    @property
    def for_validation(self) -> Self:
        """These settings, with each `val_X` that is set in the place of `X`."""
        sources = {name: "val_path" if name == "data_path" else f"val_{name}" for name in type(self).model_fields}
        values = {name: getattr(self, source, None) for name, source in sources.items()}
        return self.model_copy(update={name: value for name, value in values.items() if value is not None})


class Optimisation(Section):
    """One optimizer and its schedule."""

    optimizer: OptimizerName = "adamw"
    base_lr: PositiveFloat = 1e-3
    momentum: Momentum = 0.9
    beta2: Momentum = 0.99
    weight_decay: NonNegativeFloat = 0.05
    schedule: ScheduleName = "polynomial"
    schedule_by: Literal["step", "epoch"] = "step"
    warmup_lr: NonNegativeFloat = 1e-6
    warmup_epochs: NonNegativeFloat = 1.0
    min_lr: NonNegativeFloat = 0.0
    decay_epochs: Annotated[tuple[PositiveFloat, ...], BeforeValidator(listed)] = ()
    decay_factor: Annotated[float, Field(gt=0, le=1)] = 0.1

    @model_validator(mode="after")
    def _usable_schedule(self) -> Self:
        if self.min_lr > self.base_lr:
            raise ValueError("min_lr is above base_lr, so the rate would rise; lower it")
        if self.schedule == "step" and not self.decay_epochs:
            raise ValueError("the schedule `step` needs decay_epochs: the epochs between its falls, or a list of them")
        if self.schedule != "step" and len(self.decay_epochs) > 1:
            raise ValueError("decay_epochs is a list, which only the schedule `step` takes; give one number")
        return self


class TrainConfig(Optimisation):
    save_path: AbsolutePath = Path()
    init_from: AbsolutePath | None = None
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    max_minutes: PositiveFloat | None = None
    optimizers: dict[str, dict[str, Any]] = Field(default_factory=dict)
    loss_weights: Weights = Field(default_factory=dict)
    clip_grad: NonNegativeFloat = 1.0
    accumulate: PositiveInt = 1
    precision: Precision = "auto"
    compile: bool = False
    cuda_graphs: bool = False
    deterministic: bool = False
    autotune: bool = False
    sync_norm: bool = False
    max_skipped_steps: PositiveInt = 10
    validation: Literal["regular", "at_end", "never"] = "regular"
    val_interval: PositiveInt = 1
    val_steps: PositiveInt | None = None
    metrics: Names | None = None
    monitor: Monitor | None = None
    save_val: bool = False
    patience: PositiveInt | None = None
    stop_monitor: Monitor | None = None
    checkpoint_every: PositiveInt = 1000
    checkpoint_minutes: PositiveFloat = 5.0
    keep_last: PositiveInt = 2
    keep_best: PositiveInt = 1

    def optimisation(self, name: str) -> Optimisation:
        """What the optimizer of that name does not set for itself is as in this section."""
        own = {key: value for key, value in self.optimizers.get(name, {}).items() if key != "parts"}
        return Optimisation.model_validate(self.model_dump(include=set(Optimisation.model_fields)) | own)

    @field_validator("optimizers")
    @classmethod
    def _typed(cls, optimizers: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Only what is given is kept, so that the rest follows a later change of this section."""
        known = {name: field.rebuild_annotation() for name, field in Optimisation.model_fields.items()}
        known["parts"] = Names
        for name, keys in optimizers.items():
            for key, value in keys.items():
                if key not in known:
                    raise ValueError(f"{name}.{key} is not a key. {suggestion(key, known).removesuffix('.')}")
                try:
                    keys[key] = TypeAdapter(known[key], config={"allow_inf_nan": False}).validate_python(value)
                except ValidationError as error:
                    raise ValueError(f"{name}.{key} is {value!r}: {error.errors()[0]['msg']}") from None
        return optimizers

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = [key for key in LENGTH_KEYS if getattr(self, key) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"give exactly one of {', '.join(LENGTH_KEYS)} as the run's length (found {found})")
        if self.cuda_graphs and self.accumulate > 1:
            raise ValueError(
                "with cuda_graphs a pass overwrites the gradients of the one before, so set accumulate to 1"
            )
        if self.patience and self.validation != "regular":
            raise ValueError("patience counts validations along the way, so set validation to regular")
        for name in self.optimizers:
            try:
                self.optimisation(name)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise ValueError(f"for optimizers.{name}, {problem}") from None
        return self


class ModelConfig(Section):
    name: str


class LogConfig(Section):
    exp_name: str = "run"
    suffix: str = ""
    images: Annotated[int, Field(ge=0, le=64)] = 0
    histogram_every: PositiveInt | None = None

    @field_validator("exp_name", "suffix")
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
    _seed_drawn: bool = False

    @classmethod
    def for_model(cls, name: str | None, source: object) -> type["Config"]:
        """The schema to use with `model.name`, for a task whose models have keys and defaults of their own."""
        return cls

    @property
    def notes(self) -> tuple[str, ...]:
        """What the log should say of the files that this was read from."""
        return self._notes

    @property
    def drawn_seed(self) -> int | None:
        return self.data.seed if self._seed_drawn else None

    @property
    def run_folder(self) -> Path:
        name = f"{self.log.exp_name}_{self.data.seed}" + (f"_{self.log.suffix}" if self.log.suffix else "")
        return self.train.save_path / "runs" / name


class OwnData(DataConfig):
    data_path: AbsolutePath | None = None  # type: ignore[assignment]


class OwnModel(ModelConfig):
    name: str = "own"


class OwnConfig(Config):
    """For a user's own task, which may need no file and have only one model."""

    data: OwnData
    model: OwnModel


JOBS = ("afm", "networks", "scenes", "audio", "grasps", "matching", "multitask")
SCHEMAS: Registry[type[Config]] = Registry("task", tuple(f"{__package__}.{name}" for name in JOBS))
