"""Batch norm whose statistics are taken over all GPUs."""

import sys

from torch import nn

from unraster.errors import InputError, format_list
from unraster.runtime.torch_internals import BatchNormBase


def synchronise_batch_norms(net: nn.Module) -> None:
    """Replace each batch norm in `net` by a SyncBatchNorm, or raise InputError if that would change the network.

    torch's converter makes a plain norm of any subclass, and so deletes the activations that timm's have inside.
    """
    convertible = {BatchNormBase.forward, nn.SyncBatchNorm.forward}
    convert = nn.SyncBatchNorm.convert_sync_batchnorm
    if "timm" in sys.modules:
        from timm import layers

        convertible.add(layers.BatchNormAct2d.forward)
        convert = layers.convert_sync_batchnorm
    classes = {type(module) for module in net.modules() if isinstance(module, BatchNormBase)}
    if unsupported := sorted(cls.__name__ for cls in classes if cls.forward not in convertible):
        raise InputError(
            f"train.sync_norm cannot convert {format_list(unsupported)}, whose own forward method would be lost. "
            "Use a plain batch norm there, or turn train.sync_norm off."
        )
    convert(net)
