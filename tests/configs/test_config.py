import re
import runpy

import pytest
from config_files import DATA, layered
from running import ROOT, python

from unraster.configs.loader import load_config, load_stored_config
from unraster.errors import InputError
from unraster.registry import Registry


def test_later_files_win_and_overrides_win_over_all(tmp_path):
    config = layered(tmp_path, "data: {seed: 3, batch_size: 8}", ["data.seed", "4"])
    assert (config.data.seed, config.data.batch_size, config.task) == (4, 8, "afm")


def test_the_last_length_replaces_the_others(tmp_path):
    train = layered(tmp_path, "train: {epochs: 3}", ["train.max_minutes", "1.5"]).train
    assert (train.epochs, train.max_steps, train.max_minutes) == (None, None, 1.5)


def test_keys_and_elements_ignore_letter_case(tmp_path):
    config = layered(tmp_path, "DATA:\n  Ignore_Elements: [cu, 47]\n", ["TRAIN.BASE_LR", "0.5"])
    assert (config.data.ignore_elements, config.train.base_lr) == (("Cu", "Ag"), 0.5)


def test_values_mean_what_was_typed(tmp_path):
    config = layered(tmp_path, "train: {base_lr: 1e-4, compile: no}\ndata: {seed: 010}\nlog: {exp_name: 1:30}")
    assert (config.train.base_lr, config.train.compile, config.data.seed, config.log.exp_name) == (
        1e-4,
        False,
        10,
        "1:30",
    )


def test_an_override_may_be_a_list_a_mapping_or_any_text():
    words = ["data.element_groups", "[H, [C, Si], Na]", "data.bond_radii", "{Na: 1.5}", "log.exp_name", "a #1: b"]
    config = load_config(["afm"], DATA, words)
    assert config.data.element_groups == (("H",), ("C", "Si"), ("Na",))
    assert (config.data.radii["Na"], config.log.exp_name) == (1.5, "a #1: b")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert layered(tmp_path, "# Å\r\n\r\ndata:\r\n  seed: 7\r\nlog:\r\n", encoding=encoding).data.seed == 7


def test_a_stored_config_reads_back_equal():
    config = load_config(["afm"], DATA, ["data.bond_radii.Na", "1.5"])
    assert load_stored_config(config.model_dump(mode="json"), "a.pt") == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {base_rl: 1}", r"mine.yaml: train.base_rl is not a key. Did you mean 'train.base_lr'"),
        ("train: {batch_size: 1}", r"Did you mean 'data.batch_size'"),
        ("trian: {epochs: 1}", r"Did you mean 'train.epochs'"),
        ("train: {optimizer: {name: adamw}}", r"train.optimizer: Input should be 'sgd', 'adam', 'adamw' or 'muon'"),
        ("train: {cuda_graphs: true, accumulate: 2}", r"cuda_graphs"),
        ("train: 3", r"train is a section"),
        ("task: amf", r"mine.yaml: task is 'amf'.*'afm'"),
        ("data: {batch_size: true}", r"mine.yaml: data.batch_size is 'true'"),
        ("train: {base_lr: nan}", r"train.base_lr is 'nan'"),
        ("train: {epochs: 1, max_steps: 2}", r"exactly one.*epochs and max_steps"),
        ("data: {seed: 1, seed: 2}", r"(?s)'seed' is given twice.*line 1"),
        ("data: {seed: 1, SEED: 2}", r"data.seed is given twice, in different spellings"),
        ("data: " + "[" * 5000, r"nested over 32 deep"),
        ("data: &a [*a]", r"an alias contains itself"),
        ("k0: &k0 [1]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(12)), r"100,000 values"),
        ("data: [", r"(?s)mine.yaml cannot be read.*line 1"),
        ("- a list", r"key: value"),
        ("data: {ignore_elements: Qq}", r"'Qq' is no element"),
        ("data: {ignore_elements: C}", r"C stands twice"),
        ("data: {element_groups: [C, Na]}", r"Na has no bond radius"),
        ("log: {exp_name: ../up}", r"no slash"),
        ("data: !!python/object/apply:os.getcwd []", r"cannot be read"),
    ],
)
def test_a_mistake_names_its_place_and_cure(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        layered(tmp_path, text)


@pytest.mark.parametrize(
    ("files", "words", "message"),
    [
        (["afn"], DATA, "Did you mean 'afm'"),
        (["afm"], [], "--override data.data_path VALUE"),
        (["afm"], ["data.seed=1"], "takes pairs"),
    ],
)
def test_a_mistake_in_the_flags_names_its_cure(files, words, message):
    with pytest.raises(InputError, match=message):
        load_config(files, words)


def test_a_name_cannot_be_registered_twice():
    registry = Registry("model.name")
    registry.register("a")(1)
    with pytest.raises(ValueError, match="already"):
        registry.register("a")(2)


@pytest.mark.parametrize("words", [["--help"], ["predict", "--help"], ["train", "--config", "afm"]])
def test_help_and_config_errors_import_no_torch(words):
    _, imports = python("-X", "importtime", "-m", "unraster", *words, status=0 if "--help" in words else 2)
    assert "argparse" in imports
    assert not re.search(r"\b(torch|numpy|h5py)\b", imports)


def test_the_page_of_keys_is_the_one_that_the_schemas_give():
    assert (
        runpy.run_path(str(ROOT / "docs/make_config.py"))["page"]() == (ROOT / "docs/reference/config.md").read_text()
    )


def test_a_key_that_means_another_thing_after_a_change_is_not_carried_over(tmp_path):
    text = "train: {schedule: step, decay_epochs: 5, optimizers: {head: {schedule: cosine, optimizer: sgd}}}"
    head = layered(tmp_path, text).train.optimizer_config("head")
    assert (head.decay_epochs, head.weight_decay) == ((), 0)
    assert layered(tmp_path, text, ["train.schedule", "cosine"]).train.decay_epochs == ()


@pytest.mark.parametrize(("optimizer", "decay"), [("adamw", 0.3), ("adam", 0)])
def test_a_decoupled_decay_does_not_become_a_penalty(tmp_path, optimizer, decay):
    assert layered(tmp_path, "train: {weight_decay: 0.3}", ["train.optimizer", optimizer]).train.weight_decay == 0.3
    text = "train: {optimizer: muon, weight_decay: 0.3}"
    assert layered(tmp_path, text, ["train.optimizer", optimizer]).train.weight_decay == decay


def test_an_empty_mapping_takes_back_earlier_entries(tmp_path):
    (tmp_path / "a.yaml").write_text("train: {optimizers: {}}\nlog: {}")
    assert load_config(["multitask"], DATA).train.optimizers
    assert not load_config(["multitask"], DATA, ["train.optimizers", "{}"]).train.optimizers
    assert not load_config(["multitask", tmp_path / "a.yaml"], DATA).train.optimizers


def test_faults_can_be_collected_while_the_other_keys_apply():
    problems = []
    words = ["data.seed", "3", "data.batch_size", "0", "train.base_rl", "1"]
    config = load_config(["afm"], DATA, words, problems=problems)
    assert config.data.seed == 3
    assert [problem.split()[1] for problem in problems] == ["train.base_rl", "data.batch_size"]
