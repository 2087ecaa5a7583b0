"""A config file on top of the AFM recipe."""

from unraster.configs.loader import load_config

DATA = ["data.data_path", "a.h5"]


def layered(tmp_path, text, overrides=(), encoding="utf-8"):
    path = tmp_path / "mine.yaml"
    path.write_bytes(text.encode(encoding))
    return load_config(["afm", path], DATA, overrides)
