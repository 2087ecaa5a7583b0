"""The config files of Relationformer's AFM adaptation (SINGROUP/relationformer-hack), read as ours."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unraster.errors import InputError, suggest_name

IMPLIED_KEYS = {"task": "afm", "model.name": "relationformer"}  # such a file does not state them
_DECODER_KEYS = (
    "hidden_dim nheads dec_layers dim_feedforward dropout activation num_feature_levels "
    "obj_token rln_token dummy_token rln_attn"
)
# The other keys that the original code reads have the same names as ours.
RENAMED = {
    "data.dim": "model.dim",
    "model.encoder.depths": "model.depths",
    **{f"model.decoder.{key}": f"model.{key}" for key in _DECODER_KEYS.split()},
    **{f"model.matcher.{key}": f"loss.{key}" for key in ("c_class", "c_node")},
    **{f"train.w_{term}": f"loss.w_{term}" for term in ("class", "node", "bbox", "card", "edge")},
    "train.losses": "loss.terms",
}
# The original code reads these too, but runs with no other value.
_FIXED = {"model.encoder.in_chans": "1", "model.matcher.name": "Hungarian"}
# Its config files have these keys, but its code never reads them.
_UNREAD = {
    "data": "test_data_path dataset img_size num_patch interpolation pin_memory",
    "model": "drop_path_rate resume num_classes drop_rate label_smoothing",
    "model.encoder": "type name embed_dim patch_size",
    "model.decoder": "type name enc_layers dec_n_points enc_n_points two_stage",
    "train": "start_epoch min_lr clip_grad auto_resume use_checkpoint",
    "train.lr_scheduler": "name decay_epochs decay_rate",
    "train.optimizer": "name eps betas momentum",
}
IGNORED = {f"{section}.{key}" for section, keys in _UNREAD.items() for key in keys.split()}
_MODEL_SECTIONS = ("model.encoder.", "model.decoder.", "model.matcher.")
_ORIGINAL_SECTIONS = (*_MODEL_SECTIONS, "train.lr_scheduler.", "train.optimizer.")


def is_original_config(values: Mapping[str, Any]) -> bool:
    """Whether the keys are a whole config of the original code. Other programs' configs lack one of its sections."""
    return all(any(key.startswith(section) for key in values) for section in _MODEL_SECTIONS)


def has_original_keys(values: Mapping[str, Any]) -> bool:
    """Whether any key is in a model section of the original code."""
    return any(key.startswith(_MODEL_SECTIONS) for key in values)


def translate_original_keys(path: Path, values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return a file's values under our keys, and notes for the log. Our own keys pass, for the loader to check."""
    ours: dict[str, Any] = {}
    for key, value in values.items():
        if key in _FIXED:
            if str(value).lower() != _FIXED[key].lower():
                raise InputError(f"{path}: {key.upper()} is {value!r}, but only {_FIXED[key]} works. Set it to that.")
        elif key.startswith(_ORIGINAL_SECTIONS) and key not in RENAMED and key not in IGNORED:
            valid_keys = [name.upper() for name in (*RENAMED, *_FIXED, *IGNORED)]
            raise InputError(f"{path}: {key.upper()} is not a key. {suggest_name(key.upper(), valid_keys)}")
        elif key not in IGNORED:
            ours[RENAMED.get(key, key)] = value
    notes = []
    if ignored := [key.upper() for key in values if key in IGNORED]:
        notes.append(f"{path}: these keys are ignored, as in the original code: {', '.join(ignored)}.")
    data_path = str(ours.get("data.data_path"))
    if not Path(data_path).exists() and (path.parent / data_path).is_file():
        ours["data.data_path"] = str(path.parent / data_path)
    return ours, notes
