from dataclasses import replace

import pytest

from grid import InputError
from grid.config.loading import load_study
from grid.execution.on_ray.pool import require_room, size_pool, workers_per_gpu
from trainables.features.cache import FeatureStore
from trainables.methods import Probe, Sot
from trainables.problem import Labelled, Problem
from trainables.runs import Run
from trainables.upstreams.registry import resolve

GIB = 1 << 30


@pytest.mark.parametrize(
    ("asked", "sharing", "nodes", "expected"),
    [
        ({}, 1, [(8, 0, 64)], (8, 0, "cpu")),
        ({}, 1, [(16, 0, 9)], (4, 0, "cpu")),
        ({"threads": 4}, 1, [(8, 0, 64)], (2, 0, "cpu")),
        ({"threads": 4}, 1, [(6, 0, 64), (6, 0, 64)], (2, 0, "cpu")),
        ({"workers": 99}, 1, [(8, 0, 64)], (8, 0, "cpu")),
        ({}, 1, [(8, 2, 64)], (2, 1, "cuda")),
        ({}, 4, [(8, 1, 64), (2, 1, 64), (8, 0, 64)], (6, 0.25, "cuda")),
        ({"workers": 5}, 1, [(8, 2, 64)], (5, 0.3333, "cuda")),
        ({"workers": 2}, 4, [(8, 2, 64)], (2, 1, "cuda")),
        ({"device": "cpu"}, 4, [(8, 2, 64)], (8, 0, "cpu")),
    ],
)
def test_workers_fit_the_nodes(study, asked, sharing, nodes, expected):
    nodes = [{"CPU": cpus, "GPU": gpus, "memory": memory * GIB} for cpus, gpus, memory in nodes]
    pool = size_pool(load_study(study | {"device": "auto"} | asked), nodes, sharing)
    assert (pool.workers(nodes), pool.gpu_share, pool.device) == expected
    assert pool.workers([]) == 0


@pytest.mark.parametrize(("asked", "replicas"), [({"device": "cuda"}, 1), ({"threads": 3}, 1), ({}, 4)])
def test_what_the_nodes_lack_is_refused_unless_more_may_come(study, asked, replicas):
    nodes = [{"CPU": 2}]
    pool = size_pool(load_study(study | asked), nodes, replicas=replicas)
    require_room(pool, nodes, replicas, can_grow=True)
    with pytest.raises(InputError, match="asks for"):
        require_room(pool, nodes, replicas, can_grow=False)


def test_only_small_runs_share_a_gpu(tmp_path):
    def sharing(*methods, clips, seconds):
        side = Labelled(tuple(map(str, range(clips))), (0,) * clips)
        problem = Problem(2, side, side, ())
        runs = [Run(m, FeatureStore(tmp_path, resolve("fbank"), m.feature_kind), problem, 0) for m in methods]
        return workers_per_gpu(runs, dict.fromkeys(side.clips, seconds))

    mlp = Sot(encoder="mlp", crop_seconds=3)
    assert sharing(Probe(), clips=20_000, seconds=30) == sharing(mlp, clips=3000, seconds=6) == 4
    assert sharing(Probe(), mlp, clips=3000, seconds=30) == 1
    assert sharing(Probe(), replace(mlp, encoder="ecapa"), clips=9, seconds=1) == 1


def test_the_first_gpu_of_a_growing_cluster_does_not_get_every_worker(study):
    four, node = load_study(study | {"device": "auto", "workers": 4}), {"CPU": 8, "GPU": 1}
    assert size_pool(four, [node]).per_gpu == 4
    assert size_pool(four, [node], can_grow=True).per_gpu == 1
