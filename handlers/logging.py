"""Logging a run's losses, scores and messages."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from ignite.engine import Engine

from unraster.errors import Exit, format_error
from unraster.runtime.distributed import collectives
from unraster.runtime.run.folder import RunFolder
from unraster.runtime.run.logs import LogFiles, MetricsLine
from unraster.trainer import StepOutput, TrainState, step_output


class RunLogger:
    """Gathers the losses of all ranks for rank 0, which alone has the log files. Creating it creates the run folder."""

    def __init__(self, state: TrainState, folder: RunFolder) -> None:
        self._state, self._folder = state, folder
        self.files: LogFiles | None = None
        self.last_loss: float | None = None
        self._unwritten: list[StepOutput] = []
        self._reported_warmups: set[str] = set()
        if collectives.rank() == 0:
            folder.create()
            self.files = LogFiles(folder, state.step, validation_due=state.validation_due)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.files:
            self.files.close()

    def log(self, message: str, *, show: bool = True) -> None:
        """Write a message to train.log and, with `show`, to the terminal. It does nothing on ranks other than 0."""
        if self.files:
            self.files.write_message(message, show=show)

    @contextmanager
    def log_failure(self) -> Iterator[None]:
        """Write an exception that leaves the block to train.log."""
        try:
            yield
        except BaseException as error:
            with suppress(Exit):  # the failure may be that the log cannot be written
                self.log(format_error(error)[1], show=False)
            raise

    def describe_run(self) -> None:
        """Log where the run starts, the notes on its config and data, and its model."""
        state, splits = self._state, self._state.splits
        start = f"resumed after step {state.step}" if state.step else "from step 0"
        self.log(f"Run folder: {self._folder.path}, {start}")
        for note in (*state.task.config.notes, *self._folder.notes, *splits.notes):
            self.log(note)
        if not splits.val_samples:
            self.log("The task gives no validation data, so nothing is scored and there will be no best.pt.")
        self.log(
            f"{len(splits.train)} training and {splits.val_samples} validation samples; "
            f"{sum(parameter.numel() for parameter in state.net.parameters()):,} parameters; {state.computed_with}."
        )
        if state.step == 0:
            self.log(f"The model:\n{state.net}", show=False)
            for name, optimizer in state.optimizers.items():
                count = sum(parameter.numel() for group in optimizer.param_groups for parameter in group["params"])
                self.log(f"The optimizer {name} ({type(optimizer).__name__}) trains {count:,} parameters.", show=False)

    def report_warmups(self) -> None:
        """Log, once for each optimizer, that its warm-up is shorter than the config asks for."""
        state = self._state
        for name, config in state.optimizer_configs.items():
            if name not in self._reported_warmups and (note := state.schedule.shortened_warmup(state.step, config)):
                self._reported_warmups.add(name)
                self.log(note if len(state.optimizers) == 1 else f"For the optimizer {name}: {note}")

    def record_step(self, trainer: Engine) -> None:
        """Keep the step's losses for the next `flush`, and write its histograms if it has any."""
        output = step_output(trainer)
        self._unwritten.append(output)
        if self.files and output.gradients:
            weights = {f"weights/{name}": weight.detach() for name, weight in self._state.net.named_parameters()}
            gradients = {f"gradients/{name}": gradient for name, gradient in output.gradients.items()}
            self.files.write_histograms(output.step, weights | gradients)
        output.gradients.clear()

    def flush_every(self, steps: int) -> None:
        """Call `flush` if the current step is a multiple of `steps`."""
        if self._state.step % steps == 0:
            self.flush()

    def flush(self) -> None:
        """Sum the recorded losses over the ranks, and write a line for each step. All ranks must call it."""
        outputs, self._unwritten = self._unwritten, []
        if not outputs:
            return
        own_terms = [term for output in outputs for term in output.terms.values()]
        # Added in the ranks' order. An all-reduce's order depends on how many steps have waited, and so on a resume.
        totals = map(sum, zip(*collectives.all_gather(own_terms), strict=True))
        lines: list[MetricsLine] = []
        for output in outputs:
            losses = {f"loss_{name}": next(totals) for name in output.terms}
            self.last_loss = self._state.task.total_loss(losses)
            line = {"step": output.step, "loss": self.last_loss, **losses, "grad_norm": output.grad_norm}
            line["lr"] = next(iter(output.rates.values()))
            if len(output.rates) > 1:
                line |= {f"lr_{name}": rate for name, rate in output.rates.items()}
            lines.append(line)
        if self.files:
            self.files.write_metrics(lines)
