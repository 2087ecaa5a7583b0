"""The keys that every task has."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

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

from unraster.configs.user_code import is_user_class
from unraster.errors import suggest_name
from unraster.jobs import JOB_OF_TASK, shipped_weights
from unraster.registry import Registry

LENGTH_KEYS = ("epochs", "max_steps", "max_minutes")
_COUPLED = ("sgd", "adam")  # their weight decay is a penalty in the loss


def outdated_keys(before: Mapping[str, Any], changes: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Those that mean another thing after `changes` to an optimizer, and so are not carried over."""
    schedules, optimizers = (
        (before.get(key), changes.get(key, before.get(key))) for key in (f"{prefix}schedule", f"{prefix}optimizer")
    )
    outdated = {
        "decay_epochs": schedules[0] != schedules[1],
        "weight_decay": (optimizers[0] in _COUPLED) != (optimizers[1] in _COUPLED),
    }
    return [prefix + key for key, changed in outdated.items() if changed]


def as_list(value: object) -> object:
    """One value stands for a list of it."""
    return [value] if isinstance(value, str | int) else value


def _with_direction(text: str) -> str:
    direction, _, name = text.partition(":")
    if direction not in ("max", "min") or not name:
        raise ValueError(f"say whether more or less of it is better, as max:{name or text} or min:{name or text}")
    return text


def loss_weight_defaults(**defaults: float) -> Any:
    """The type of `train.loss_weights` for a recipe: the terms that a config leaves out keep these weights."""

    def completed(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for name in given.keys() - defaults.keys():
            raise ValueError(f"{name} is not a term of the loss. {suggest_name(name, defaults).removesuffix('.')}")
        return {**defaults, **given}

    return BeforeValidator(completed)


def _absolute(path: Path) -> Path:
    """A stored config must mean the same files from any working folder."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path.expanduser would raise on `~typo`)


def _absolute_unless_shipped(path: Path) -> Path:
    shipped = str(path) in shipped_weights() and not path.exists()
    return path if shipped else _absolute(path)


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
OptimizerName = Literal["sgd", "adam", "adamw", "muon"]
ScheduleName = Literal["polynomial", "cosine", "step", "one_cycle", "constant"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Monitor = Annotated[str, AfterValidator(_with_direction)]
Weights = dict[str, NonNegativeFloat]


class Section(BaseModel):
    """A group of config keys, such as `data`. Unknown keys are refused, and values cannot be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    # Keys that leave the steps of a run as they are, such as where its files lie. A subclass lists only its own.
    may_change_on_resume: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def keys_that_may_change(cls) -> set[str]:
        """Return the keys of this section that a resumed run may set to other values."""
        return {key for base in cls.__mro__ for key in vars(base).get("may_change_on_resume", ())}


class DataConfig(Section):
    may_change_on_resume: ClassVar[tuple[str, ...]] = (
        "data_path",
        "val_path",
        "num_workers",
        "val_batch_size",
        "cache_mb",
    )

    data_path: AbsolutePath
    """the training data"""
    val_path: AbsolutePath | None = None
    """the validation data; if unset, the data's own split, or else a seeded one"""
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """that split's share"""
    max_val_samples: PositiveInt = 2000
    """and its greatest size"""
    batch_size: PositiveInt = 16
    """samples in one optimizer step, over all ranks"""
    val_batch_size: PositiveInt | None = None
    """samples that one rank scores at once; if unset, `data.batch_size`"""
    num_workers: NonNegativeInt = 0
    """loader processes on each node"""
    seed: Annotated[int, Field(lt=2**63)] = 0
    """decides the weights, split, order and augmentation; if negative, one is [drawn](training.md#seeds)"""

    @property
    def for_validation(self) -> Self:
        """These settings, with each `val_X` that is set in the place of `X`."""
        sources = {name: "val_path" if name == "data_path" else f"val_{name}" for name in type(self).model_fields}
        values = {name: getattr(self, source, None) for name, source in sources.items()}
        return self.model_copy(update={name: value for name, value in values.items() if value is not None})


class LabelChoice(Section):
    """For a task that finds labels by the names of folders, files or columns."""

    may_change_on_resume: ClassVar[tuple[str, ...]] = ("labels_in",)

    labels_in: Names = ()
    """the name of the folder, file or column with the labels to use, where the data has several kinds"""


class OptimizerConfig(Section):
    """One optimizer and its schedule."""

    optimizer: OptimizerName = "adamw"
    """Muon takes the weight matrices, and leaves the rest to AdamW"""
    base_lr: PositiveFloat = 1e-3
    """the highest learning rate"""
    momentum: Momentum = 0.9
    """SGD's, and the first beta of the others"""
    beta2: Momentum = 0.99
    """the second beta"""
    weight_decay: NonNegativeFloat = 0.05
    """not on biases and norms; decoupled. For `sgd` and `adam` it is an L2 penalty, and 0 unless set"""
    schedule: ScheduleName = "polynomial"
    """how the rate [falls](training.md#length-and-learning-rate)"""
    schedule_by: Literal["step", "epoch"] = "step"
    """how often it changes"""
    warmup_lr: NonNegativeFloat = 1e-6
    """the first rate"""
    warmup_epochs: NonNegativeFloat = 1.0
    """may be a fraction"""
    min_lr: NonNegativeFloat = 0.0
    """the rate that the fall ends at"""
    decay_epochs: Annotated[tuple[PositiveFloat, ...], BeforeValidator(as_list)] = ()
    """when it ends, if not with the run; for `step`, the epochs between falls, or a list of them"""
    decay_factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    """of each fall of `step`"""

    @model_validator(mode="before")
    @classmethod
    def _no_coupled_decay(cls, keys: Any) -> Any:
        """As a penalty in the loss, the default would be thousands of times too strong."""
        return {"weight_decay": 0} | keys if isinstance(keys, dict) and keys.get("optimizer") in _COUPLED else keys

    @model_validator(mode="after")
    def _usable_schedule(self) -> Self:
        if self.min_lr > self.base_lr:
            raise ValueError("min_lr is above base_lr, so the rate would rise; lower it")
        if self.schedule == "step" and not self.decay_epochs:
            raise ValueError("the schedule `step` needs decay_epochs: the epochs between its falls, or a list of them")
        if self.schedule != "step" and len(self.decay_epochs) > 1:
            raise ValueError("decay_epochs is a list, which only the schedule `step` takes; give one number")
        return self


class TrainConfig(OptimizerConfig):
    may_change_on_resume = (
        *(*LENGTH_KEYS, "patience", "max_skipped_steps", "save_path", "init_from"),
        *("validation", "val_interval", "val_steps", "metrics", "save_val"),
        *("checkpoint_every", "checkpoint_minutes", "keep_last", "keep_best"),
        *("accumulate", "precision", "compile", "cuda_graphs", "deterministic", "autotune"),
    )

    save_path: AbsolutePath = Path()
    """where `runs/` goes"""
    init_from: Annotated[Path, AfterValidator(_absolute_unless_shipped)] | None = None
    """a model whose weights the run [starts from](training.md#starting-from-other-weights)"""
    epochs: PositiveInt | None = None
    """the run's length; give this or one of the next two"""
    max_steps: PositiveInt | None = None
    """in optimizer steps"""
    max_minutes: PositiveFloat | None = None
    """in [minutes](training.md#length-and-learning-rate)"""
    optimizers: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """[further optimizers](training.md#optimizers) by name, for parts of the model"""
    loss_weights: Weights = Field(default_factory=dict)
    """a factor for each term of the loss, by name; 0 leaves it out"""
    clip_grad: NonNegativeFloat = 1.0
    """the greatest gradient norm; 0 for no clipping"""
    accumulate: PositiveInt = 1
    """passes into which a rank cuts its share of a batch"""
    precision: Precision = "auto"
    """see [training](training.md#precision)"""
    compile: bool = False
    """put the model through `torch.compile` in training; of graph models on a CPU, the encoder"""
    cuda_graphs: bool = False
    """compile, and replay kernels as CUDA graphs; only for one pass a step"""
    deterministic: bool = False
    """on a GPU, use only kernels that [give the same bits](resuming.md#what-is-promised) each time"""
    autotune: bool = False
    """on a GPU, let cuDNN time its kernels for each new shape"""
    sync_norm: bool = False
    """on several GPUs, take batch norm's statistics over all of them"""
    max_skipped_steps: PositiveInt = 10
    """so many steps in a row with a gradient that is not finite end the run"""
    validation: Literal["regular", "at_end", "never"] = "regular"
    """`regular` includes the last step"""
    val_interval: PositiveInt = 1
    """epochs between validations"""
    val_steps: PositiveInt | None = None
    """steps between them, in place of that"""
    metrics: Names | None = None
    """those of the task's metrics that validation computes; if unset, all"""
    monitor: Monitor | None = None
    """the score that ranks checkpoints, as `max:NAME` or `min:NAME`; if unset, the task's"""
    save_val: bool = False
    """write each validation's predictions to `val_samples/`"""
    patience: PositiveInt | None = None
    """stop early after this many validations without improvement"""
    stop_monitor: Monitor | None = None
    """the score that this goes by, if not `train.monitor`"""
    checkpoint_every: PositiveInt = 1000
    """the most steps between [saves](resuming.md#checkpoints)"""
    checkpoint_minutes: PositiveFloat = 5.0
    """and the most minutes"""
    keep_last: PositiveInt = 2
    """how many of the newest checkpoints are kept"""
    keep_best: PositiveInt = 1
    """and of the best"""

    # Validation's estimates of these scores, which configs and checkpoints of format 3 and before call by their names.
    estimate_prefix: ClassVar[str] = ""
    estimated: ClassVar[tuple[str, ...]] = ()

    @field_validator("monitor", "stop_monitor")
    @classmethod
    def to_validation_name(cls, monitor: str | None) -> str | None:
        """`monitor`, with the name that its score has in validation."""
        direction, _, name = (monitor or "").partition(":")
        return f"{direction}:{cls.estimate_prefix}{name}" if name in cls.estimated else monitor

    def optimizer_config(self, name: str) -> OptimizerConfig:
        """What the optimizer of that name does not set for itself is as in this section."""
        own = {key: value for key, value in self.optimizers.get(name, {}).items() if key != "parts"}
        inherited = self.model_dump(include=set(OptimizerConfig.model_fields))
        for key in outdated_keys(inherited, own):
            del inherited[key]
        return OptimizerConfig.model_validate(inherited | own)

    def not_inherited(self) -> list[str]:
        """What the log should say of the keys that are set here, but mean another thing to one of `optimizers`."""
        return [
            f"train.{key} {getattr(self, key)} does not apply to the optimizer {name}, which is of another kind. "
            f"To have it, set train.optimizers.{name}.{key}."
            for name, own in self.optimizers.items()
            for key in outdated_keys(dict(self), own)
            if key in self.model_fields_set and getattr(self, key) and key not in own
        ]

    @field_validator("optimizers")
    @classmethod
    def _typed(cls, optimizers: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Only what is given is kept, so that the rest follows a later change of this section."""
        known = {name: field.rebuild_annotation() for name, field in OptimizerConfig.model_fields.items()}
        known["parts"] = Names
        for name, keys in optimizers.items():
            for key, value in keys.items():
                if key not in known:
                    raise ValueError(f"{name}.{key} is not a key. {suggest_name(key, known).removesuffix('.')}")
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
                self.optimizer_config(name)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise ValueError(f"for optimizers.{name}, {problem}") from None
        return self


class ModelConfig(Section):
    name: str
    """which model"""


class LogConfig(Section):
    exp_name: str = "run"
    """starts the run folder's name, which the seed follows"""
    suffix: str = ""
    """ends it"""
    images: Annotated[int, Field(ge=0, le=64)] = 0
    """validation samples that are drawn for TensorBoard, at most once a minute and at the end"""
    histogram_every: PositiveInt | None = None
    """steps between TensorBoard histograms of all weights and gradients"""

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
    _runs: Path | None = None  # where this run's folder lies, and its name, if it was read from there
    _run_name: str | None = None
    _seed_drawn: bool = False
    _overridden: frozenset[str] = frozenset()

    model_base: ClassVar[str | None] = None  # the base class of the task's models, as `module:Class`
    prediction_sections: ClassVar[tuple[str, ...]] = ("output",)  # those whose files a trained model still reads

    @classmethod
    def implied_keys(cls, values: Mapping[str, Any]) -> dict[str, str]:
        """Return the `task` and `model.name` that a file of another program stands for, given its dotted keys."""
        return {}

    @classmethod
    def translate_keys(
        cls, values: dict[str, Any], model_name: str | None, file: Path | None
    ) -> tuple[dict[str, Any], list[str]]:
        """Rename another program's dotted keys to ours, and return notes for the log. `file` is None for overrides."""
        return values, []

    @property
    def user_classes(self) -> dict[str, str]:
        """The classes that are imported from the user's files, as `file.py:Class` by the key that names each."""
        names = {"task": self.task, "model.name": self.model.name} if self.model_base else {"task": self.task}
        return {key: name for key, name in names.items() if is_user_class(name)}

    @property
    def notes(self) -> tuple[str, ...]:
        """What the log should say of the files that this was read from."""
        return self._notes

    def overrides(self, key: str) -> bool:
        """Of a trained model's config: whether the user has set `key` now, or it only tells of the training."""
        return key in self._overridden

    @property
    def drawn_seed(self) -> int | None:
        return self.data.seed if self._seed_drawn else None

    @property
    def run_folder(self) -> Path:
        name = f"{self.log.exp_name}_{self.data.seed}" + (f"_{self.log.suffix}" if self.log.suffix else "")
        return (self._runs or self.train.save_path / "runs") / (self._run_name or name)


class OwnData(DataConfig):
    data_path: AbsolutePath | None = None  # type: ignore[assignment]


class OwnModel(ModelConfig):
    name: str = "own"


class OwnConfig(Config):
    """For a user's own task, which may need no file and have only one model."""

    data: OwnData
    model: OwnModel


SCHEMAS: Registry[type[Config]] = Registry(
    "task", homes={task: f"unraster.configs.{job}" for task, job in JOB_OF_TASK.items()}
)
