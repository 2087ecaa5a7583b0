import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import LEARNING, run_folder
from scipy.signal import resample_poly
from small_tasks import flags

from unraster.commands import main
from unraster.configs.audio import AudioAugment, AudioData, MelConfig
from unraster.dataloading.audio.clip_table import read_clips
from unraster.dataloading.audio.dataset import AudioSpec, ClipDataset
from unraster.dataloading.audio.recordings import open_recordings
from unraster.dataloading.audio.synthetic import write_clips, write_soundscapes
from unraster.errors import InputError
from unraster.metrics.multilabel_f1 import row_f1
from unraster.models.audio.mel import MelSpectrogram
from unraster.models.audio.pooled_pieces import GeM
from unraster.tasks.load import load_model

CLEAN = "filename,primary_label,secondary_labels,rating\na.wav,wren,\"['tit', 'owl']\",4.5\nb.wav,tit,[],1\n"


def tone(path, hertz, seconds=1.0, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate), rate)


def clips(folder, text, **keys):
    (folder / "labels.csv").write_bytes(text.encode())
    return read_clips(AudioData(data_path=folder, **keys), [])


@pytest.fixture
def birds(tmp_path):
    tone(tmp_path / "audio/wren/a.wav", 500)
    tone(tmp_path / "audio/tit/b.wav", 2000, 0.3, 16000)
    return tmp_path


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    write_clips((folder := tmp_path_factory.mktemp("songs")) / "data", 120, 0)
    write_soundscapes(folder / "unseen", 1, 1)
    settings = {"train__max_steps": 200, "train__base_lr": 0.01, "data__batch_size": 8, "augment__mixup": 0.3}
    assert main(["train", *flags("audio", folder / "data", folder, LEARNING, **settings)]) == 0
    return folder


@pytest.mark.slow
def test_weak_labels_teach_it_to_label_each_window_of_a_long_recording(cli, learned, tmp_path):
    scores = json.loads(cli("evaluate", run_folder(learned), learned / "unseen", "--json").out)
    assert scores["accuracy"] > 0.9
    assert scores["f1"] > 0.6
    for contexts in ("1", "[1, 2, 4]"):
        more = ("--override", "output.contexts", contexts)
        cli("predict", run_folder(learned), learned / "unseen", "--out", tmp_path / "heard.csv", "--overwrite", *more)
        rows = list(csv.DictReader((tmp_path / "heard.csv").open()))
        assert [float(row["seconds"]) for row in rows] == list(range(1, 31))
        # What `predict` wrote is a table of labels, which `evaluate` agrees with.
        assert json.loads(cli("evaluate", run_folder(learned), tmp_path / "heard.csv", "--json", *more).out)["f1"] == 1


@pytest.mark.slow
def test_short_and_ragged_recordings_get_their_windows_and_names_stay_text(cli, learned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seconds in (("=short.wav", 0.2), ("ragged.ogg", 2.5), ("whole.flac", 2.001)):
        tone(tmp_path / name, 900, seconds, 44100)
    cli("predict", run_folder(learned), "=short.wav", "ragged.ogg", "whole.flac", "--out", "a.csv")
    rows = [
        (row["filename"][:2], float(row["start"]), float(row["seconds"]))
        for row in csv.DictReader((tmp_path / "a.csv").open())
    ]
    assert rows == [("'=", 0, 0.2), ("ra", 0, 1), ("ra", 1, 2), ("ra", 1.5, 2.5), ("wh", 0, 1), ("wh", 1, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My birds\n\nFileName;Primary Label;SECONDARY_LABELS;Rating\n;;;\na.wav;wren;tit owl;4,5\n\nb.wav;tit;;1\n",
        "rating\tfile\tlabel\n4.5\twren\\a.wav\twren, tit, owl\n1\tb\ttit\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(birds, text):
    assert clips(birds, text) == clips(birds, CLEAN)
    assert [(clip.labels, clip.rating) for clip in clips(birds, text)] == [(("owl", "tit", "wren"), 4.5), (("tit",), 1)]


def test_birdclefs_soundscape_rows_find_their_recording(tmp_path):
    tone(tmp_path / "train_soundscapes/7019_COR_20190904.ogg", 500, 10)
    result = clips(tmp_path, "row_id,site,audio_id,seconds,birds\nx,COR,7019,5,nocall\ny,COR,7019,10,wren tit\n")
    assert [(clip.span, clip.labels) for clip in result] == [((0, 5), ()), ((5, 10), ("tit", "wren"))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,seconds,label\na.wav,0.5,wren\na.wav,1,nocall", [((0, 0.5), ("wren",)), ((0.5, 1), ())]),
        ("file,start,end,label\na.wav,0.2,0.9,wren", [((0.2, 0.9), ("wren",))]),
        ("file,seconds,label\na.wav,1,wren", [(None, ("wren",))]),
        ('file,"site, plot",label,secondary_labels\na.wav,x,Great Tit,Blue Tit', [(None, ("Blue Tit", "Great Tit"))]),
        ("file,Begin Time (s),End Time (s),label\na.wav,0.2,0.9,wren", [((0.2, 0.9), ("wren",))]),
        ("file;offset;duration;label\na.wav;0,25;0,5;wren", [((0.25, 0.75), ("wren",))]),
        ("file,start,end,label\na.wav,00:00:00,00:00:01,wren", [((0, 1), ("wren",))]),
        ("file,label,secondary_labels\na.wav,Great\xa0Tit,NA", [(None, ("Great Tit",))]),
        ("file,label\na.wav,wren\nb.wav,Wren ", [(None, ("wren",))] * 2),
        ("itemid,hasbird\na,FALSE\nb,TRUE", [(None, ()), (None, ("call",))]),
    ],
)
def test_windows_and_labels_mean_what_they_say(birds, text, expected):
    assert [(clip.span, clip.labels) for clip in clips(birds, text)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('file,label,notes\na.wav,wren,x\na.wav,wren,"loud\nb.wav,tit,y\n', "quote in line 3 is never closed"),
        ("file,label,species\na.wav,wren,tit\n", "2 kinds of label.*data.labels_in"),
        ("file,start_ms,end_ms,label\na.wav,200,900,wren\n", "Give one start, in seconds"),
        ("file,label\na.wav,wren\na.wav,tit\n", "line 3: there is no recording 'a.wav'"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(birds, text, message):
    with pytest.raises(InputError, match=message):
        clips(birds, text)


def test_a_split_of_changed_data_is_not_scored_as_the_runs_validation(cli, small_data, tmp_path):
    shutil.copytree(small_data("audio"), data := tmp_path / "data")
    cli("train", *flags("audio", data, tmp_path, train__max_steps=1))
    (data / "labels.csv").write_text((data / "labels.csv").read_text().replace("\n0.wav", "\n1.wav"))
    assert "data has changed" in cli("evaluate", run_folder(tmp_path), status=2).err


def test_all_missing_and_unreadable_files_are_listed_before_training(cli, birds):
    (birds / "audio/text.wav").write_text("no sound")
    tone(birds / "audio/cut.flac", 700, 5)
    (birds / "audio/cut.flac").write_bytes((birds / "audio/cut.flac").read_bytes()[:9000])
    (birds / "labels.csv").write_text(CLEAN + "gone.wav,tit,,3\ntext.wav,tit,,3\ncut.flac,tit,,3\na.wav,tit,,high\n")
    message = cli("train", *flags("audio", birds, birds), status=2).err
    for part in (
        "line 4: there is no recording 'gone.wav'",
        "text.wav cannot",
        "cut.flac cannot",
        "line 7: its rating",
    ):
        assert part in message
    assert not (birds / "runs").exists()


def test_a_frequency_that_the_rate_cannot_hold_is_refused(cli, birds):
    (birds / "labels.csv").write_text(CLEAN)
    assert (
        "nothing above 4000"
        in cli("train", *flags("audio", birds, birds, mel__high=4100, data__sample_rate=8000), status=2).err
    )


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    wave = np.random.default_rng(0).normal(0, 0.2, (9000, 2))
    soundfile.write(path := tmp_path_factory.mktemp("noise") / "noise.wav", wave, 44100, "FLOAT")
    return open_recordings([path])[0], wave.mean(1)


@given(st.sampled_from([8000, 22050, 32000, 44100, 48000]), st.integers(0, 1500), st.integers(1, 2000))
def test_a_stretch_is_as_if_cut_from_the_whole_resampled_recording(noise, rate, start, length):
    whole = resample_poly(noise[1], rate, 44100)
    np.testing.assert_allclose(noise[0].read(rate, start, start + length), whole[start : start + length], atol=1e-5)


def test_mixup_shares_out_sound_labels_and_rating_weights_alike(birds):
    spec = AudioSpec(["owl", "tit", "wren"], 8000, 4000, 2)
    dataset = ClipDataset(clips(birds, CLEAN), spec, 1, AudioAugment(mixup=[1, 1], speed=0, label_smoothing=0.01))
    for seed in range(8):
        np.random.seed(seed)
        waves, (shares,), (targets,), (weight,), _ = dataset[0]
        is_wren = torch.fft.rfft(waves).abs().argmax(1) == 500
        wren = float(shares[is_wren].sum())
        assert (waves.shape, float(shares.sum())) == ((4, 8000), pytest.approx(1))
        assert targets.tolist() == pytest.approx([min(wren + 0.01, 1), 1, min(wren + 0.01, 1)])
        assert weight == pytest.approx(wren + (1 - wren) / 4.5)


def test_noise_comes_at_its_level_and_low_ratings_are_left_out(birds):
    tone(birds / "noise/hum.wav", 100)
    augment = AudioAugment(mixup=[], speed=0, noise_paths=[birds / "noise"], noise_chances=[1], noise_snr=(6, 6))
    dataset = ClipDataset(clips(birds, CLEAN, min_rating=2), AudioSpec(["wren"], 8000, 8000, 1), 1, augment)
    spectrum = torch.fft.rfft(dataset[0].waves[0]).abs()
    assert (len(dataset), float(20 * (spectrum[500] / spectrum[100]).log10())) == (1, pytest.approx(6, abs=0.01))


def test_a_tone_lights_its_mel_band_in_float32_under_autocast():
    mel = MelSpectrogram(MelConfig(low=0, bands=40, levels="db", top_db=30), 16000, 8000)
    with torch.autocast("cpu"):
        result = mel(torch.sin(2 * torch.pi * 1000 * torch.arange(16000) / 16000)[None])
    # 1000 Hz is 1000 mel, and 8000 Hz is 2840.
    assert (result.shape, result.dtype, int(result[0, 0, :, 25].argmax())) == (
        (1, 2, 40, 51),
        torch.float32,
        round(41 * 1000 / 2840) - 1,
    )
    assert float(result.max() - result.min()) == pytest.approx(30)


def test_gem_and_row_f1_on_values_worked_out_by_hand():
    assert GeM()(torch.tensor([[[[2.0, -1.0]]]])).item() == pytest.approx(4 ** (1 / 3))
    predicted, true = (
        np.array([[1, 1, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0]], bool),
        np.array([[1, 0, 0], [0, 0, 0], [0, 1, 0], [1, 0, 0]], bool),
    )
    assert row_f1(predicted, true, np.array([0, 0, 0, 1])) == pytest.approx([2 / 3, 1, 0, 2 / 3])


def test_a_detector_of_any_call_pools_with_attention_and_validates_on_a_fold(cli, small_data, tmp_path):
    shutil.copytree(small_data("audio") / "clips", tmp_path / "wav")
    (tmp_path / "labels.csv").write_text("itemid,hasbird,fold\n" + "".join(f"{n},{n % 2},{n % 3}\n" for n in range(12)))
    keys = {"model__pooling": "attention", "data__val_groups": 2, "train__max_steps": 2, "train__save_val": True}
    assert "1 classes" in cli("train", *flags("audio", tmp_path, tmp_path, **keys)).err
    saved = np.load(run_folder(tmp_path) / "val_samples/step_0000002.npz")
    assert saved["truth"].tolist() == [[False], [True], [False], [True]]


def test_seconds_is_an_end_beside_a_start_and_a_length_where_it_is_the_recordings(tmp_path):
    for name, seconds in (("a", 3), ("b", 2)):
        tone(tmp_path / f"{name}.wav", 500, seconds)
    result = clips(tmp_path, "filename,label,start,seconds\na.wav,x,1,2\nb.wav,y,0,1\n")
    assert [clip.span for clip in result] == [(1, 2), (0, 1)]
    result = clips(tmp_path, "filename,label,seconds\na.wav,x,3\na.wav,y,3\nb.wav,y,2\n")
    assert [clip.span for clip in result] == [None] * 3


def test_its_own_table_reads_back_and_it_scores_only_the_recordings_that_are_meant(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, hertz in (("train", 500), ("val", 900), ("test", 2000)):
        for number in range(6):
            tone(Path(folder, f"{number}.wav"), hertz + 300 * number)
        Path(folder, "a.csv").write_text(
            "file,label\n" + "".join(f"{n}.wav,{('blue tit', 'owl')[n % 2]}\n" for n in range(6))
        )
    keys = {"train__max_steps": 1, "data__val_audio_path": "val", "data__max_val_samples": 1, "data__val_share": 0.5}
    cli("train", *flags("audio", "train", ".", **keys))
    cli("predict", "runs/audio_0", "test", "--out", "out/heard.csv", "--override", "output.threshold", 0)
    read = read_clips(AudioData(data_path="out/heard.csv"), [])
    assert {(clip.recording.path.resolve().parent.name, clip.labels) for clip in read} == {
        ("test", ("blue tit", "owl"))
    }
    task = load_model(Path("runs/audio_0")).task
    assert {clip.recording.path.parent.name for clip in task.test_set(tmp_path / "test").clips} == {"test"}
    widened = cli("evaluate", "runs/audio_0", "--override", "data.max_val_samples", 9, status=2).err
    assert "--override changes it" in widened
    both = {"data__val_path": "val", "data__val_groups": 1}
    assert "Keep one of them" in cli("train", *flags("audio", "train", "again", **both), status=2).err
