import json

from running import checkpoint, run_folder
from small_tasks import words

MODEL = """
from torch import nn

from unraster.configs.schema import ModelConfig
from unraster.models.audio import AudioModel


class MeanSpectrum(AudioModel):
    class Config(ModelConfig):
        hidden: int = 8

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.mlp = nn.Sequential(nn.Linear(spec.bands, config.hidden), nn.Linear(config.hidden, spec.num_classes))

    def forward(self, spectrograms):
        return self.mlp(spectrograms.mean((1, 3))).float()
"""


def test_a_model_from_a_file_trains_is_scored_and_predicts(cli, small_data, tmp_path):
    (tmp_path / "spectrum.py").write_text(MODEL)
    data, model = small_data("audio"), ("--override", "model.name", f"{tmp_path}/spectrum.py:MeanSpectrum")
    keys = {"data__data_path": data, "data__piece_seconds": 1, "mel__bands": 20, "model__hidden": 5}
    keys |= {"train__save_path": tmp_path, "train__max_steps": 2, "log__images": 0}
    cli("train", "--config", "audio", "--device", "cpu", *model, *words(keys))
    assert checkpoint(tmp_path)["net"]["mlp.0.weight"].shape == (5, 20)
    assert {"loss_bce", "f1"} <= json.loads(cli("evaluate", run_folder(tmp_path), "--json", *model).out).keys()

    out = tmp_path / "a.jsonl"
    cli("predict", run_folder(tmp_path), data / "clips/0.wav", "--out", out, *model, "output.contexts", "[1, 2]")
    assert [json.loads(line)["start"] for line in out.read_text().splitlines()][:2] == [0, 1]
