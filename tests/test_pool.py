import pytest

from grid import InputError
from grid.runtime.pool import size_pool
from grid.study_file import load_study

GIB = 1 << 30


@pytest.mark.parametrize(
    ("asked", "cpus", "gpus", "memory", "expected"),
    [
        ({}, 8, 0, 64, (8, 0, "cpu")),
        ({}, 16, 0, 9, (4, 0, "cpu")),
        ({"threads": 4}, 8, 0, 64, (2, 0, "cpu")),
        ({"workers": 99}, 8, 0, 64, (8, 0, "cpu")),
        ({}, 8, 2, 64, (2, 1, "cuda")),
        ({"workers": 5}, 8, 2, 64, (5, 0.3333, "cuda")),
        ({"device": "cpu"}, 8, 2, 64, (8, 0, "cpu")),
    ],
)
def test_workers_fit_the_cluster(study, tmp_path, asked, cpus, gpus, memory, expected):
    resources = {"CPU": cpus, "GPU": gpus, "memory": memory * GIB}
    pool = size_pool(load_study(study | {"device": "auto"} | asked), resources, tmp_path)
    assert (pool.workers, pool.gpu_share, pool.device) == expected


@pytest.mark.parametrize("asked", [{"device": "cuda"}, {"threads": 3}])
def test_what_a_cluster_can_never_give_is_refused(study, tmp_path, asked):
    with pytest.raises(InputError, match="asks for"):
        size_pool(load_study(study | asked), {"CPU": 2}, tmp_path)
