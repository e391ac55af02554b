import pytest

from caboose._shared.protocol import GpuView
from caboose_sidecar.hardware.report import Gpu
from caboose_sidecar.hardware.sources.cuda_order import trainer_gpus
from caboose_sidecar.hardware.sources.gpu_make import GpuPlacement, UnknownOrder

UUIDS = ["GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44"]


def devices(names="AAAA"):
    return [Gpu(index, uuid, name) for index, (uuid, name) in enumerate(zip(UUIDS, names, strict=True))]


def indices(view, among):
    return [place and UUIDS.index(place.gpu) for place in trainer_gpus(view, among)]


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, [0, 1, 2, 3]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("3, 1", [3, 1]),
        ("0,2,-1,1", [0, 2]),
        ("1,4,2", [1]),
        ("1,,2", [1]),
        ("1gpu2,2", [1, 2]),
        ("1,1", []),
        ("1,GPU-cc44", [1]),
        ("GPU-cc44,GPU-b", [3, 2]),
        ("GPU-cc44,GPU-aa,GPU-bb33", [3]),
        ("GPU-cc44,1", [3]),
    ],
)
def test_visible_devices_are_parsed_as_cuda_does(visible, expected):
    assert indices(GpuView(visible=visible), devices()) == expected


def test_uuids_from_the_framework_win_and_an_unseen_one_keeps_its_place():
    view = GpuView(uuids=("cc44", "dd55", "GPU-aa11", ""), visible="1")
    assert indices(view, devices("ABAB")) == [3, None, 0, None]


@pytest.mark.parametrize("visible", [None, "1"])
def test_mixed_models_are_numbered_only_in_bus_order(visible):
    with pytest.raises(UnknownOrder, match="PCI_BUS_ID"):
        trainer_gpus(GpuView(visible=visible), devices("ABAB"))
    assert 1 in indices(GpuView(visible=visible, order="PCI_BUS_ID"), devices("ABAB"))


def test_a_first_uuid_that_names_no_gpu_is_explained():
    with pytest.raises(UnknownOrder, match="GPU-dd55"):
        trainer_gpus(GpuView(visible="GPU-dd55"), devices())


def test_mig_instances_are_found_by_uuid_and_never_by_index():
    split = devices(), [GpuPlacement("GPU-aa11", "MIG-ee66")]
    assert trainer_gpus(GpuView(visible="MIG-ee66"), *split) == [GpuPlacement("GPU-aa11", "MIG-ee66")]
    assert trainer_gpus(GpuView(uuids=("ee66",)), *split) == [GpuPlacement("GPU-aa11", "MIG-ee66")]
    assert trainer_gpus(GpuView(visible="MIG-GPU-aa11/1/0"), *split) == [GpuPlacement("GPU-aa11")]
    with pytest.raises(UnknownOrder, match="MIG"):
        trainer_gpus(GpuView(visible="0"), *split)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (GpuView(uuids=("bb33",)), [2]),
        (GpuView(visible="GPU-cc44,GPU-aa11"), [3, 0]),
        (GpuView(visible=""), []),
        (GpuView(visible="-1"), []),
        (GpuView(container="GPU-cc44,GPU-aa22"), [1, 3]),
        (GpuView(visible="1", container="GPU-cc44,GPU-aa22"), [3]),
    ],
)
def test_another_containers_gpus_are_matched_by_uuid(view, expected):
    assert [UUIDS.index(place.gpu) for place in trainer_gpus(view, devices(), same_gpus=False)] == expected


@pytest.mark.parametrize("visible", [None, "0"])
@pytest.mark.parametrize("container", [None, "all", "0,1", "GPU-aa11,GPU-unseen"])
def test_another_containers_indices_are_not_guessed(visible, container):
    with pytest.raises(UnknownOrder, match="another container"):
        trainer_gpus(GpuView(visible=visible, container=container), devices(), same_gpus=False)
