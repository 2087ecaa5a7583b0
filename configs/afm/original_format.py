"""The config files of Relationformer's AFM adaptation (SINGROUP/relationformer-hack), read as ours."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unraster.errors import InputError, suggest_name

PICKS = {"task": "afm", "model.name": "relationformer"}  # what such a file stands for
_DECODER = (
    "hidden_dim nheads dec_layers dim_feedforward dropout activation num_feature_levels "
    "obj_token rln_token dummy_token rln_attn"
)
# Its other live keys have the same names as ours.
RENAMED = {
    "data.dim": "model.dim",
    "model.encoder.depths": "model.depths",
    **{f"model.decoder.{key}": f"model.{key}" for key in _DECODER.split()},
    **{f"model.matcher.{key}": f"loss.{key}" for key in ("c_class", "c_node")},
    **{f"train.w_{term}": f"loss.w_{term}" for term in ("class", "node", "bbox", "card", "edge")},
    "train.losses": "loss.terms",
}
# Live there too, but it runs with no other value.
_FIXED = {"model.encoder.in_chans": "1", "model.matcher.name": "Hungarian"}
_DEAD = {
    "data": "test_data_path dataset img_size num_patch interpolation pin_memory",
    "model": "drop_path_rate resume num_classes drop_rate label_smoothing",
    "model.encoder": "type name embed_dim patch_size",
    "model.decoder": "type name enc_layers dec_n_points enc_n_points two_stage",
    "train": "start_epoch min_lr clip_grad auto_resume use_checkpoint",
    "train.lr_scheduler": "name decay_epochs decay_rate",
    "train.optimizer": "name eps betas momentum",
}
IGNORED = {f"{section}.{key}" for section, keys in _DEAD.items() for key in keys.split()}
_MODEL_SECTIONS = ("model.encoder.", "model.decoder.", "model.matcher.")
_OWN_SECTIONS = (*_MODEL_SECTIONS, "train.lr_scheduler.", "train.optimizer.")


def is_whole_original(values: Mapping[str, Any]) -> bool:
    """Other programs' configs have an encoder or a decoder too, but not all three sections."""
    return all(any(key.startswith(section) for key in values) for section in _MODEL_SECTIONS)


def has_original_keys(values: dict[str, Any]) -> bool:
    return any(key.startswith(_MODEL_SECTIONS) for key in values)


def translated(path: Path, values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A file's values under our keys, and what the log should say of it. Our own keys pass, for the loader to check."""
    ours: dict[str, Any] = {}
    for key, value in values.items():
        if key in _FIXED:
            if str(value).lower() != _FIXED[key].lower():
                raise InputError(f"{path}: {key.upper()} is {value!r}, but only {_FIXED[key]} works. Set it to that.")
        elif key.startswith(_OWN_SECTIONS) and key not in RENAMED and key not in IGNORED:
            known = [each.upper() for each in (*RENAMED, *_FIXED, *IGNORED)]
            raise InputError(f"{path}: {key.upper()} is not a key. {suggest_name(key.upper(), known)}")
        elif key not in IGNORED:
            ours[RENAMED.get(key, key)] = value
    notes = []
    if ignored := [key.upper() for key in values if key in IGNORED]:
        notes.append(f"{path}: these keys are ignored, as in the original code: {', '.join(ignored)}.")
    data = str(ours.get("data.data_path"))
    if not Path(data).exists() and (path.parent / data).is_file():
        ours["data.data_path"] = str(path.parent / data)
    return ours, notes
