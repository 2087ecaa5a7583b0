"""The config keys that every task has. The string below a field is its row in docs/reference/config.md."""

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
_L2_PENALTY_OPTIMIZERS = ("sgd", "adam")  # their weight decay is a penalty in the loss; that of the others is decoupled


def outdated_keys(before: Mapping[str, Any], changes: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return the optimizer keys whose meaning `changes` alters, so that their values in `before` no longer apply."""
    after = {**before, **changes}
    schedule, optimizer = f"{prefix}schedule", f"{prefix}optimizer"
    outdated = []
    if before.get(schedule) != after.get(schedule):
        outdated.append(f"{prefix}decay_epochs")
    if (before.get(optimizer) in _L2_PENALTY_OPTIMIZERS) != (after.get(optimizer) in _L2_PENALTY_OPTIMIZERS):
        outdated.append(f"{prefix}weight_decay")
    return outdated


def as_list(value: object) -> object:
    """Wrap a single string or integer in a list, so that a key that takes a list also takes one value."""
    return [value] if isinstance(value, str | int) else value


def _check_monitor(text: str) -> str:
    direction, _, name = text.partition(":")
    if direction not in ("max", "min") or not name:
        raise ValueError(f"say whether more or less of it is better, as max:{name or text} or min:{name or text}")
    return text


def loss_weight_defaults(**defaults: float) -> Any:
    """Return a validator for `train.loss_weights` that allows only these terms, and fills in those not given."""

    def fill_in(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if unknown := given.keys() - defaults.keys():
            name = min(unknown)
            raise ValueError(f"{name} is not a term of the loss. {suggest_name(name, defaults).removesuffix('.')}")
        return {**defaults, **given}

    return BeforeValidator(fill_in)


def _make_absolute(path: Path) -> Path:
    """A stored config must mean the same files from any working folder."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path.expanduser would raise on `~typo`)


def _make_absolute_unless_shipped(path: Path) -> Path:
    shipped = str(path) in shipped_weights() and not path.exists()
    return path if shipped else _make_absolute(path)


AbsolutePath = Annotated[Path, AfterValidator(_make_absolute)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
OptimizerName = Literal["sgd", "adam", "adamw", "muon"]
ScheduleName = Literal["polynomial", "cosine", "step", "one_cycle", "constant"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Monitor = Annotated[str, AfterValidator(_check_monitor)]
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
    """Path of the training data."""
    val_path: AbsolutePath | None = None
    """Path of the validation data. If unset, the dataset's own split or a seeded random one is used."""
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Fraction of the data that a random split holds out for validation."""
    max_val_samples: PositiveInt = 2000
    """Maximum number of validation samples that a random split holds out."""
    batch_size: PositiveInt = 16
    """Global batch size: samples per optimizer step, summed over all ranks."""
    val_batch_size: PositiveInt | None = None
    """Validation batch size on each rank. If unset, it is `data.batch_size`."""
    num_workers: NonNegativeInt = 0
    """Number of data loader worker processes on each node."""
    seed: Annotated[int, Field(lt=2**63)] = 0
    """Random seed for the weights, split, shuffling and augmentation. If negative, one is drawn."""

    @property
    def for_validation(self) -> Self:
        """A copy of this section in which each key `val_X` that is set has replaced the key `X`."""
        sources = {name: "val_path" if name == "data_path" else f"val_{name}" for name in type(self).model_fields}
        values = {name: getattr(self, source, None) for name, source in sources.items()}
        return self.model_copy(update={name: value for name, value in values.items() if value is not None})


class LabelChoice(Section):
    """A mix-in for the `data` section of a task that finds its labels by the name of a folder, file or column."""

    may_change_on_resume: ClassVar[tuple[str, ...]] = ("labels_in",)

    labels_in: Names = ()
    """Name of the folder, file or column with the labels, if the data has several kinds."""


class OptimizerConfig(Section):
    """The keys of one optimizer and its learning-rate schedule."""

    optimizer: OptimizerName = "adamw"
    """Optimizer to train with. Muon takes the weight matrices and leaves the rest to AdamW."""
    base_lr: PositiveFloat = 1e-3
    """Peak learning rate, reached at the end of the warm-up."""
    momentum: Momentum = 0.9
    """Momentum of SGD and Muon, and beta1 of Adam and AdamW."""
    beta2: Momentum = 0.99
    """Decay rate of the second moment in Adam and AdamW."""
    weight_decay: NonNegativeFloat = 0.05
    """Decoupled weight decay, not on biases or norms. For `sgd` and `adam`, an L2 penalty that is 0 unless set."""
    schedule: ScheduleName = "polynomial"
    """Learning-rate schedule after the warm-up."""
    schedule_by: Literal["step", "epoch"] = "step"
    """Whether the learning rate is updated every step or every epoch."""
    warmup_lr: NonNegativeFloat = 1e-6
    """Learning rate at the start of the warm-up."""
    warmup_epochs: NonNegativeFloat = 1.0
    """Length of the linear learning-rate warm-up, in epochs. It may be a fraction."""
    min_lr: NonNegativeFloat = 0.0
    """Final learning rate, at which the decay ends."""
    decay_epochs: Annotated[tuple[PositiveFloat, ...], BeforeValidator(as_list)] = ()
    """Epoch at which the decay ends, if not the last. For `step`, the epochs between decays, or a list of epochs."""
    decay_factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Factor by which the schedule `step` multiplies the learning rate at each decay."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_no_l2_penalty(cls, keys: Any) -> Any:
        """As a penalty in the loss, the default weight decay would be thousands of times too strong."""
        if isinstance(keys, dict) and keys.get("optimizer") in _L2_PENALTY_OPTIMIZERS:
            return {"weight_decay": 0} | keys
        return keys

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.min_lr > self.base_lr:
            raise ValueError("min_lr is above base_lr, so the rate would rise; lower it")
        if self.schedule == "step" and not self.decay_epochs:
            raise ValueError("the schedule `step` needs decay_epochs: the epochs between its decays, or a list of them")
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
    """Output folder, in which `runs/` is created."""
    init_from: Annotated[Path, AfterValidator(_make_absolute_unless_shipped)] | None = None
    """Run folder, checkpoint or shipped weights to fine-tune from."""
    epochs: PositiveInt | None = None
    """Length of the run in epochs. Set this, `train.max_steps` or `train.max_minutes`."""
    max_steps: PositiveInt | None = None
    """Length of the run in optimizer steps."""
    max_minutes: PositiveFloat | None = None
    """Length of the run in minutes of wall-clock time."""
    optimizers: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Separate optimizers by name, each with its `parts` of the model and its own optimizer keys."""
    loss_weights: Weights = Field(default_factory=dict)
    """Weight of each loss term, by name. A weight of 0 turns the term off."""
    clip_grad: NonNegativeFloat = 1.0
    """Maximum gradient norm for gradient clipping. 0 turns clipping off."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: the number of passes into which a rank splits its share of a batch."""
    precision: Precision = "auto"
    """Mixed precision. `auto` takes bf16 where it is native, else fp16 on a GPU and fp32 on a CPU."""
    compile: bool = False
    """Train with `torch.compile`. Some models compile only their encoder."""
    cuda_graphs: bool = False
    """Compile the model and replay it with CUDA graphs. This needs one pass per step."""
    deterministic: bool = False
    """Use only deterministic GPU kernels, so that a run repeats bit for bit."""
    autotune: bool = False
    """Let cuDNN benchmark its kernels for each new input shape."""
    sync_norm: bool = False
    """Synchronise batch norm statistics over all GPUs (SyncBatchNorm)."""
    max_skipped_steps: PositiveInt = 10
    """Number of consecutive steps with a NaN or infinite gradient that ends the run."""
    validation: Literal["regular", "at_end", "never"] = "regular"
    """When to validate. `regular` validates at intervals and after the last step."""
    val_interval: PositiveInt = 1
    """Number of epochs between validations."""
    val_steps: PositiveInt | None = None
    """Number of optimizer steps between validations. If set, it replaces `train.val_interval`."""
    metrics: Names | None = None
    """Names of the metrics that validation computes. If unset, it computes all."""
    monitor: Monitor | None = None
    """Score that picks the best checkpoint, as `max:NAME` or `min:NAME`. If unset, the task chooses."""
    save_val: bool = False
    """Save each validation's predictions in the run's `val_samples/` folder."""
    patience: PositiveInt | None = None
    """Early stopping: the number of validations without improvement that ends the run."""
    stop_monitor: Monitor | None = None
    """Score for early stopping, as `max:NAME` or `min:NAME`. If unset, it is `train.monitor`."""
    checkpoint_every: PositiveInt = 1000
    """Maximum number of optimizer steps between checkpoints."""
    checkpoint_minutes: PositiveFloat = 5.0
    """Maximum time between checkpoints, in minutes."""
    keep_last: PositiveInt = 2
    """Number of most recent checkpoints to keep."""
    keep_best: PositiveInt = 1
    """Number of best checkpoints to keep, ranked by `train.monitor`."""

    # Validation only estimates the scores in `estimated`, and logs them with this prefix. A monitor may leave it out.
    estimate_prefix: ClassVar[str] = ""
    estimated: ClassVar[tuple[str, ...]] = ()

    @field_validator("monitor", "stop_monitor")
    @classmethod
    def to_validation_name(cls, monitor: str | None) -> str | None:
        """Return `monitor` with the name that its score has in validation."""
        direction, _, name = (monitor or "").partition(":")
        return f"{direction}:{cls.estimate_prefix}{name}" if name in cls.estimated else monitor

    def optimizer_config(self, name: str) -> OptimizerConfig:
        """Return the settings of the optimizer `name`. Those that it does not set are inherited from this section."""
        given = {key: value for key, value in self.optimizers.get(name, {}).items() if key != "parts"}
        inherited = self.model_dump(include=set(OptimizerConfig.model_fields))
        for key in outdated_keys(inherited, given):
            del inherited[key]
        return OptimizerConfig.model_validate(inherited | given)

    def describe_uninherited_keys(self) -> list[str]:
        """Return notes for the log on the keys that are set here, but that an entry of `optimizers` cannot inherit."""
        return [
            f"train.{key} {getattr(self, key)} does not apply to the optimizer {name}, which is of another kind. "
            f"To have it, set train.optimizers.{name}.{key}."
            for name, given in self.optimizers.items()
            for key in outdated_keys(dict(self), given)
            if key in self.model_fields_set and getattr(self, key) and key not in given
        ]

    @field_validator("optimizers")
    @classmethod
    def _parse_optimizers(cls, optimizers: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Check each value by itself and fill in no defaults, so that the rest follows a later change of `train`."""
        types = {name: field.rebuild_annotation() for name, field in OptimizerConfig.model_fields.items()}
        types["parts"] = Names
        for name, keys in optimizers.items():
            for key, value in keys.items():
                if key not in types:
                    raise ValueError(f"{name}.{key} is not a key. {suggest_name(key, types).removesuffix('.')}")
                try:
                    keys[key] = TypeAdapter(types[key], config={"allow_inf_nan": False}).validate_python(value)
                except ValidationError as error:
                    raise ValueError(f"{name}.{key} is {value!r}: {error.errors()[0]['msg']}") from None
        return optimizers

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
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
    """Name of the model, or `file.py:Class` for a model in your own file."""


class LogConfig(Section):
    exp_name: str = "run"
    """Experiment name. The run folder is `runs/EXP_NAME_SEED`."""
    suffix: str = ""
    """Suffix of the run folder's name, after the seed."""
    images: Annotated[int, Field(ge=0, le=64)] = 0
    """Number of validation samples to draw in TensorBoard, at most once a minute and at the end."""
    histogram_every: PositiveInt | None = None
    """Number of steps between TensorBoard histograms of all weights and gradients."""

    @field_validator("exp_name", "suffix")
    @classmethod
    def _check_no_slash(cls, name: str) -> str:
        if "/" in name or "\\" in name:
            raise ValueError("it names one folder, so it takes no slash; choose the place with train.save_path")
        return name


class Config(Section):
    """A whole config. Each task's schema derives from it, with its own sections."""

    task: str
    data: DataConfig
    train: TrainConfig
    model: ModelConfig
    log: LogConfig
    _notes: tuple[str, ...] = ()
    _runs_folder: Path | None = None  # the run folder's parent and its name, if the config was read from inside it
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
    def class_names(self) -> dict[str, str]:
        """The values of the keys that pick a class: `task`, and `model.name` if the task has a choice of models."""
        return {"task": self.task, "model.name": self.model.name} if self.model_base else {"task": self.task}

    @property
    def user_classes(self) -> dict[str, str]:
        """The classes that are imported from the user's files, as `file.py:Class` by the key that names each."""
        return {key: name for key, name in self.class_names.items() if is_user_class(name)}

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes for the log on how this config was read, such as the keys that were dropped."""
        return self._notes

    def is_overridden(self, key: str) -> bool:
        """Whether `--override` has set `key` on top of a trained model's stored config."""
        return key in self._overridden

    @property
    def drawn_seed(self) -> int | None:
        """The seed if it was drawn at random, and None if the user gave it."""
        return self.data.seed if self._seed_drawn else None

    def with_drawn_seed(self, seed: int) -> Self:
        """Return a copy that has `seed` in the place of a negative `data.seed`."""
        config = self.model_copy(update={"data": self.data.model_copy(update={"seed": seed})})
        config._notes += (f"The seed was drawn: it is {seed}.",)
        config._seed_drawn = True
        return config

    @property
    def run_folder(self) -> Path:
        """The folder for this run's logs and checkpoints."""
        name = f"{self.log.exp_name}_{self.data.seed}"
        if self.log.suffix:
            name += f"_{self.log.suffix}"
        return (self._runs_folder or self.train.save_path / "runs") / (self._run_name or name)


class OwnData(DataConfig):
    """The `data` section of a user's own task, which need not read a file."""

    data_path: AbsolutePath | None = None  # type: ignore[assignment]


class OwnModel(ModelConfig):
    """The `model` section of a user's own task, which need not name its model."""

    name: str = "own"


class OwnConfig(Config):
    """The default schema of a user's own task. Derive from it to add keys."""

    data: OwnData
    model: OwnModel


SCHEMAS: Registry[type[Config]] = Registry(
    "task", modules={task: f"unraster.configs.{job}" for task, job in JOB_OF_TASK.items()}
)
