import json
import pickle

import h5py
import mujoco
import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from running import LEARNING, checkpoint, logged, run_folder
from scipy.spatial.transform import Rotation
from shapes import seeds
from small_tasks import flags

from unraster.commands import main
from unraster.configs.grasps import GraspData, HandConfig, MatchCosts
from unraster.dataloading.grasps.dataset import farthest_point_order
from unraster.dataloading.grasps.hand import Grasps
from unraster.dataloading.grasps.hand_files import read_hand
from unraster.dataloading.grasps.objects import GraspObject, read_objects
from unraster.errors import InputError
from unraster.losses.grasps.assignments import Assignments
from unraster.losses.grasps.terms import grasp_losses, match_grasps
from unraster.metrics.grasps import GraspPrediction, build_grasp_metrics, count_distinct, joint_entropy, q1
from unraster.models.grasps.grasp_transformer import _to_rotation_matrices

CPU = torch.device("cpu")
# Joints off their body's origin, two in one body, a mesh, and an actuator for a joint that is gone.
MJCF = """<mujoco><compiler angle="radian" meshdir="parts"/><option apirate="200"/><asset>
<mesh name="m" file="cube.stl"/></asset>
<worldbody><body name="palm" pos="0.01 0 0"><freejoint/><geom type="box" size="0.03 0.01 0.04"/>
  <geom type="sphere" size="0.2" contype="0" conaffinity="0"/>
  <body name="finger" pos="0 0 0.05" euler="0.3 0 0.2">
    <joint name="a" axis="1 0 0" pos="0 0.01 -0.01" range="-1 1"/>
<joint name="b" axis="0 1 0" pos="0.02 0 0" range="0 1"/>
    <geom type="capsule" size="0.008" fromto="0 0 0 0 0.01 0.04"/>
    <body name="tip" pos="0 0 0.06"><joint name="c" type="slide" axis="0 0 1" range="0 0.02"/>
<geom type="mesh" mesh="m" pos="0 0.01 0"/></body>
  </body></body></worldbody><actuator><position joint="wrist"/></actuator></mujoco>"""
URDF = """<robot name="r"><link name="palm"><collision><origin xyz="0 0 0.02" rpy="0 0 1.5707963"/><geometry>
<box size="0.06 0.02 0.04"/></geometry></collision></link>
<link name="finger"><collision><origin xyz="0 0 0.05"/><geometry>
<mesh filename="package://r/parts/cube.stl" scale="2 2 2"/></geometry></collision>
<collision><geometry><sphere radius="0.005"/></geometry></collision></link>
<joint name="a" type="revolute"><parent link="palm"/><child link="finger"/><origin xyz="0 0 0.1"/>
<limit lower="0" upper="1.5707963"/></joint></robot>"""


def written_hand(folder, name, text, **keys):
    (folder / "parts").mkdir()
    trimesh.creation.box([0.01] * 3).export(folder / "parts/cube.stl")
    (folder / name).write_text(text)
    return read_hand(HandConfig(file=folder / name, **keys), CPU)


def at_origin(joints):
    joints = torch.tensor(joints).float()
    return Grasps(torch.zeros(len(joints), 3), torch.eye(3).expand(len(joints), 3, 3), joints)


def random_grasps(count, seed, spread=0.05):
    random = np.random.default_rng(seed)
    parts = random.normal(0, spread, (count, 3)), Rotation.random(count, seed).as_matrix(), random.random((count, 22))
    return Grasps(*(torch.tensor(part).float() for part in parts))


@pytest.fixture(scope="module")
def hand():
    return read_hand(HandConfig(), CPU)


def test_an_mjcf_hand_moves_as_mujoco_moves_it(tmp_path):
    hand = written_hand(tmp_path, "hand.xml", MJCF)
    plain = MJCF.replace('<position joint="wrist"/>', "").replace("<freejoint/>", "").replace('apirate="200"', "")
    model = mujoco.MjModel.from_xml_string(plain.replace('"parts"', f'"{tmp_path}/parts"'))
    state = mujoco.MjData(model)
    state.qpos[:] = [0.5, 0.7, 0.005]
    mujoco.mj_kinematics(model, state)
    frames = hand.pose(at_origin([[0.75, 0.7, 0.25]]))
    np.testing.assert_allclose(hand.solid_centres(frames)[0], state.geom_xpos[[0, 2, 3]], atol=1e-6)
    depths = hand.penetration_depths(frames, torch.tensor(state.geom_xpos[None, [0, 2, 3]]).float())
    assert depths[0].tolist() == pytest.approx([0.01, 0.008, 0.005], abs=1e-6)


def test_a_urdf_hand_has_its_collision_shapes_and_its_points(tmp_path):
    (tmp_path / "keys.json").write_text('{"finger_child": [0, 0, 0.01], "palm": []}')
    hand = written_hand(tmp_path, "hand.urdf", URDF, key_points=tmp_path / "keys.json")
    frames = hand.pose(at_origin([[1.0]]))
    points = [[0.004, 0.02, 0.02], [0.02, 0, 0.02], [0, -0.052, 0.1], [0.002, 0, 0.1], [0, 0, 0.15]]
    assert hand.penetration_depths(frames, torch.tensor([points]))[0].tolist() == pytest.approx(
        [0.006, 0, 0.008, 0.003, 0], abs=1e-6
    )
    assert hand.key_points(frames)[0, 0].tolist() == pytest.approx([0, -0.01, 0.1], abs=1e-6)


@given(seeds)
def test_culling_misses_no_point_inside_the_hand(hand, seed):
    frames = hand.pose(random_grasps(10, seed))
    clouds = hand.solid_centres(frames).repeat(1, 5, 1) + 0.01 * torch.randn(
        10, 90, 3, generator=torch.Generator().manual_seed(seed)
    )
    every = torch.cartesian_prod(torch.arange(10), torch.arange(18), torch.arange(90)).T
    expected = hand._signed_depths(frames, clouds, *every).view(10, 18, 90).amax(1).relu()
    torch.testing.assert_close(hand.penetration_depths(frames, clouds), expected, atol=1e-5, rtol=0)
    assert expected.count_nonzero() > 100


def test_the_penetration_loss_pushes_the_hand_out_and_true_grasps_cost_nothing(hand):
    true = at_origin([[0.5, 0, 0, 0] * 3 + [0, 0.5, 0, 0, 0] + [0.5, 0, 0.5, 0.5, 1]])
    predicted = Grasps(*(field[None].clone().requires_grad_() for field in true))
    cloud = torch.tensor([[[0.01, -0.008, 0.04]] * 4096])
    losses = grasp_losses(predicted, true, cloud, hand, 0.22, ["chamfer", "penetration", "distance"])
    assert [losses[name].item() for name in ("translation", "joints", "rotation", "chamfer")] == pytest.approx(
        [0] * 4, abs=1e-6
    )
    assert losses["penetration"].item() == pytest.approx(4096 * 0.0031**2, rel=1e-3)
    losses["penetration"].backward()
    assert predicted.translation.grad[0, 0].sign().tolist() == [0, -1, 0]


@given(seeds)
def test_shuffled_grasps_are_matched_back_and_padding_never(seed):
    true, order = random_grasps(6, seed).select(None), np.random.default_rng(seed).permutation(6)
    matches = match_grasps(true.select((slice(None), order)), true, torch.arange(6)[None] < 4, MatchCosts(), 0.22)
    assert matches[0].tolist() == [index if index < 4 else -1 for index in order]


def test_each_form_of_rotation_means_what_scipy_means():
    rotations = Rotation.random(5, 0)
    for values in (
        3 * rotations.as_quat(scalar_first=True),
        rotations.as_euler("xyz"),
        rotations.as_matrix().mT[:, :2].reshape(5, 6),
    ):
        np.testing.assert_allclose(_to_rotation_matrices(torch.tensor(values)), rotations.as_matrix(), atol=1e-6)


def test_q1_is_zero_unless_the_contacts_enclose_the_object_and_diversity_counts_twins_once():
    around = np.vstack([np.eye(3), -np.eye(3)])
    assert 0.2 < q1(0.05 * around, -around) <= 1
    assert q1(0.05 * around[:3], -around[[0, 0, 0]]) == q1(0.05 * around[:1], -around[:1]) == pytest.approx(0, abs=1e-9)
    assert count_distinct(np.array([0, 0.001, 0.05, 0.1])[:, None, None] * np.ones((4, 5, 3))) == 3
    assert joint_entropy(np.array([[0.1], [0.1], [0.9], [0.9]])) == pytest.approx(np.log(2))


def test_variances_are_in_metres_and_radians(tmp_path):
    hand = written_hand(tmp_path, "hand.urdf", URDF)
    grasps = at_origin([[0.1], [0.1], [0.9], [0.9]])._replace(translation=torch.tensor([[0.0] * 3, [0.2] * 3] * 2))
    metric = build_grasp_metrics(hand)["diversity"]
    metric.update([GraspPrediction(GraspObject("a", 1, np.eye(3), np.zeros((0, 7))), grasps)])
    assert list(metric.compute().values()) == pytest.approx([0.01, (0.4 * np.pi / 2) ** 2, np.log(2), 4])


@given(seeds)
def test_each_leading_point_is_the_farthest_from_those_before(seed):
    points = np.random.default_rng(seed).random((50, 3))
    order = farthest_point_order(points, 10, 64)
    assert set(order) == set(range(50))
    gaps = np.linalg.norm(points[:, None] - points, axis=2)
    assert [gaps[:, order[:count]].min(1).argmax() for count in range(1, 10)] == order[1:10].tolist()


def test_every_layout_gives_the_same_grasps_and_no_pickle_runs(hand, tmp_path):
    poses, scales, names = np.random.default_rng(0).random((3, 28)), np.array([0.1, 0.06, 0.1]), hand.joint_names
    points = trimesh.creation.icosphere().vertices
    np.savez(
        tmp_path / "ball.npz",
        points=points,
        scale=scales.astype("f"),
        joints=poses[:, 21::-1],
        joint_names=names[::-1],
        euler=poses[:, 22:25],
        translation=poses[:, 25:],
    )
    with h5py.File(tmp_path / "balls.h5", "w") as file:
        for number, scale in enumerate((0.06, 0.1)):
            file.create_dataset(f"obj_{number}", data=points).attrs.update(
                obj_code="ball", scale=scale, hand_pose=poses[scales == scale]
            )
    keys = [*names, "WRJRx", "WRJRy", "WRJRz", "WRJTx", "WRJTy", "WRJTz"]
    for folder in ("dataset", "meshdata/ball/coacd"):
        (tmp_path / folder).mkdir(parents=True)
    np.save(
        tmp_path / "dataset/ball.npy",
        [{"qpos": dict(zip(keys, row, strict=True)), "scale": scale} for row, scale in zip(poses, scales, strict=True)],
    )
    trimesh.creation.icosphere().export(tmp_path / "meshdata/ball/coacd/decomposed.obj")

    def read(name):
        return read_objects(tmp_path / name, GraspData(data_path="."), names, labelled=True)

    for name in ("ball.npz", "balls.h5", "."):
        assert [(obj.code, obj.scale, obj.poses.tolist()) for obj in read(name)] == [
            ("ball", scale, poses[scales == scale].tolist()) for scale in (0.06, 0.1)
        ]
    np.save(tmp_path / "dataset/trap.npy", [{"qpos": pickle.loads}])
    (tmp_path / "dataset/cut.npz").write_bytes((tmp_path / "ball.npz").read_bytes()[:99])
    with pytest.raises(InputError, match=r"(?s)cut.npz cannot be read.*trap.npy: reading it would run _pickle.loads"):
        read(".")


@pytest.fixture(scope="module")
def staged(small_data, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("staged"), small_data("grasps")
    keys = {"data__val_path": data, "data__min_epoch_samples": 200, "train__max_steps": 250, "train__val_steps": 50}
    assert (
        main(["train", *flags("grasps", data, folder, LEARNING, train__base_lr=0.01, train__keep_last=9, **keys)]) == 0
    )
    return folder


@pytest.mark.slow
def test_three_stages_freeze_the_matches_and_then_lessen_penetration_without_collapse(staged):
    lines, scores = logged(staged, "loss"), logged(staged, "val_loss")
    assert [line["step"] for line in lines if "loss_penetration" in line] == list(range(201, 251))
    tables = [checkpoint(staged, name)["task"]["assignments"] for name in ("step_0000150.pt", "last.pt")]
    assert torch.equal(*tables)
    assert sorted(path.name for path in (run_folder(staged) / "assignments").iterdir()) == [
        f"epoch_{n}.json" for n in (1, 2, 3)
    ]
    saved = json.loads((run_folder(staged) / "assignments/epoch_3.json").read_text())
    assert saved["solid_0"]["1.0"]["per_query_gt_inds"] == tables[0][0].tolist()
    assert scores[-1]["val_loss_rotation"] < 0.15
    assert scores[-1]["val_penetration"] < 0.9 * scores[-2]["val_penetration"]
    assert scores[-1]["val_distinct"] == 8
    assert list(checkpoint(staged)["scores"]) == [checkpoint(staged, "best.pt")["step"]] == [250]


@pytest.mark.slow
def test_a_lengthened_run_stays_in_its_last_stage(cli, staged, tmp_path):
    keys = ["train.save_path", tmp_path, "train.max_steps", 330, "train.validation", "never"]
    cli("train", "--config", run_folder(staged) / "config.yaml", "--override", *keys, "--resume", run_folder(staged))
    assert len(logged(tmp_path, "loss_penetration")) == 80


@pytest.mark.slow
def test_a_later_stage_can_be_run_alone_from_saved_assignments(cli, staged, small_data, tmp_path):
    run, data = run_folder(staged), small_data("grasps")
    keys = {"data__val_path": data, "data__assignments": run / "assignments/epoch_3.json", "train__init_from": run}
    cli("train", *flags("grasps", data, tmp_path, stages__dynamic=0, train__max_steps=2, **keys))
    assert torch.equal(checkpoint(tmp_path)["task"]["assignments"], checkpoint(staged)["task"]["assignments"])
    (tmp_path / "one.json").write_text(
        json.dumps({"solid_0": json.loads(keys["data__assignments"].read_text())["solid_0"]})
    )
    for unfit in ({"model__queries": 6}, {"data__assignments": tmp_path / "one.json"}):
        words = flags("grasps", data, tmp_path / "b", stages__dynamic=0, **keys | unfit)
        assert "does not fit" in cli("train", *words, status=2).err


@pytest.mark.slow
def test_grasps_follow_their_object_and_its_unit_is_checked(cli, staged, tmp_path):
    points = trimesh.creation.icosphere(3, 0.03).vertices + np.random.default_rng(0).normal(0, 1e-3, (642, 3))
    np.save(tmp_path / "here.npy", points)
    np.savetxt(tmp_path / "there.xyz", points + np.array([1, 0, 0]))
    cli("predict", run_folder(staged), tmp_path / "here.npy", tmp_path / "there.xyz", "--out", tmp_path / "a.json")
    here, there = (np.array(record["predictions"]) for record in json.loads((tmp_path / "a.json").read_text()))
    np.testing.assert_allclose(there - here, np.eye(28)[[0] * 8], atol=1e-3)
    trimesh.creation.icosphere(2, 30).export(tmp_path / "mm.stl")
    command = ["predict", run_folder(staged), tmp_path / "mm.stl", "--out", tmp_path / "a.png"]
    assert "m across" in cli(*command, status=2).err
    cli(*command, "--override", "data.scale", 0.001)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_assignments_read_back_and_a_file_that_lacks_an_object_is_refused(tmp_path):
    objects = [GraspObject(code, 0.1, np.eye(3), np.zeros((2, 7))) for code in "ab"]
    matches, path = torch.tensor([[1, -1, 0], [-1, 0, 1]]), tmp_path / "matches.json"
    written, read = Assignments(objects, 3), Assignments(objects, 3)
    written.record([0], matches[:1], 0)
    assert written.look_up([0, 1])[1].tolist() == [True, False]
    written.write(path)
    with pytest.raises(InputError, match=r"does not fit b at scale 0\.1"):
        read.read(path)
    written.record([1], matches[1:], 1)
    written.write(path)
    read.read(path)
    assert torch.equal(read.look_up([0, 1])[0], matches)
    with pytest.raises(InputError, match="as many queries"):
        Assignments(objects, 4).read(path)
