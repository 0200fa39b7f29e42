import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgcls import ImgclsError
from imgcls.planning.placement import Node, check_workers, final_placement, search_placement


@given(st.lists(st.integers(1, 64), min_size=1, max_size=5), st.integers(1, 16))
def test_cpu_trials_fit_and_leave_room_for_ray_data(sizes, workers):
    plan = search_placement([Node(0), *map(Node, sizes)], workers, small=True)
    assert plan.concurrent >= 1 and plan.workers == min(workers, sum(sizes))
    assert plan.concurrent * plan.workers * plan.reserved_cpus + 0.25 <= sum(sizes)


def test_gpu_plan():
    nodes = [Node(0), Node(32, 4), Node(32, 4)]
    small, large = (search_placement(nodes, 1, small) for small in (True, False))
    assert (small.gpus, small.concurrent, large.gpus, large.concurrent) == (0.5, 16, 1, 8)
    assert search_placement(nodes, 2, small=True).gpus == 1  # NCCL cannot share a GPU
    assert [final_placement(nodes, batch, 1).workers for batch in (32, 8)] == [8, 2]
    assert [final_placement(nodes, 32, step).workers for step in (0.005, 0.08)] == [1, 3]
    with pytest.raises(ImgclsError, match="8 GPUs"):
        check_workers(nodes, 9)
