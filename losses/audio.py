"""The loss of the audio task."""

from torch import Tensor
from torch.nn import functional

from unraster.dataloading.audio.dataset import AudioBatch
from unraster.losses.base import TaskLoss


class AudioLoss(TaskLoss):
    """Binary cross-entropy on (B, classes) logits, averaged over classes and weighted by each clip's rating."""

    def counts(self, batch: AudioBatch) -> dict[str, Tensor]:
        return {"bce": batch.loss_weights.sum()}

    def __call__(self, logits: Tensor, batch: AudioBatch) -> dict[str, Tensor]:
        losses = functional.binary_cross_entropy_with_logits(logits, batch.targets, reduction="none")
        return {"bce": (batch.loss_weights * losses.mean(1)).sum()}
