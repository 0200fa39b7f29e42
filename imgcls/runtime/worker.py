"""What each Ray Train worker runs: one trial after another, as its Tune trial orders."""

import datetime
import os
import socket
import tempfile
import time
import uuid

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero
from ray.util.metrics import Gauge

from imgcls import storage
from imgcls.hardware import keep_freed_memory
from imgcls.planning.placement import Placement
from imgcls.runtime.feed import make_batches
from imgcls.runtime.mailbox import CONTINUE, PROGRESS, PULSE, READY, Assignment, Channel
from imgcls.training.loop import train
from imgcls.training.team import Team

COLLECTIVE_TIMEOUT = datetime.timedelta(minutes=10)
PROGRESS_SECONDS = 1
EXPORTED = ("train_loss", "val_loss", "val_macro_f1", "images_per_second")


def serve(work: Assignment, placement: Placement, orders: Channel, news: Channel) -> None:
    keep_freed_memory()
    torch.set_num_threads(placement.threads)
    team = _form_team(placement)
    batches = make_batches(work.task, team, work.resident, work.encoded and ray.get(work.encoded))
    node_ids = [ray.get_runtime_context().get_node_id()] * team.size
    if team.size > 1:
        dist.all_gather_object(node_ids, node_ids[0])
    gauges = {n: Gauge(f"imgcls_{n}", tag_keys=("run", "candidate", "trial")) for n in EXPORTED}

    def exchange(message: object) -> object:
        if team.is_leader:
            news.send(message)
        return team.from_leader(orders.receive() if team.is_leader else None)

    next_post = 0.0

    def post_progress(epochs: float) -> None:
        nonlocal next_post
        if team.is_leader and time.monotonic() >= next_post:
            next_post = time.monotonic() + PROGRESS_SECONDS
            Channel(news.mailbox, PROGRESS).post((trial.id, epochs, trial.params["epochs"]))
            news.post(PULSE)

    while isinstance(order := exchange(READY), tuple):
        trial, seconds = order
        trial.workers, trial.nodes = team.size, len(set(node_ids))
        tags = {"run": storage.basename(work.task.store.run), "candidate": trial.candidate}
        for record, progress in train(work.task, trial, batches, team, seconds, post_progress):
            for name, gauge in gauges.items() if team.is_leader and record.history else ():
                gauge.set(record.history[-1][name], tags | {"trial": trial.id})
            if exchange((record, progress)) != CONTINUE:
                break
    if team.size > 1:
        dist.destroy_process_group()


def _form_team(placement: Placement) -> Team:
    context, device = ray.train.get_context(), torch.device("cpu")
    if placement.gpus:
        from ray.train.torch import get_device

        device = get_device()
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    team = Team(device, context.get_world_rank(), context.get_world_size())
    if team.size > 1:
        _join_process_group(team)
    return team


def _join_process_group(team: Team) -> None:
    """torch would listen on every interface; this keeps it to the one that Ray uses."""
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    store = _meeting_point(team, address)
    backend = "nccl" if team.on_gpu else "gloo"
    dist.init_process_group(
        backend, store=store, rank=team.rank, world_size=team.size, timeout=COLLECTIVE_TIMEOUT
    )


def _meeting_point(team: Team, address: str) -> dist.Store:
    """On one node a file, since torch's TCP store looks its peers up in DNS."""
    if ray.train.get_context().get_local_world_size() == team.size:
        path = os.path.join(tempfile.gettempdir(), f"imgcls-team-{uuid.uuid4().hex}")
        return dist.FileStore(broadcast_from_rank_zero(path), team.size)
    listener = socket.create_server((address, 0)) if team.is_leader else None
    host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
    descriptor = listener.detach() if listener else None
    return dist.TCPStore(host, port, team.size, team.is_leader, master_listen_fd=descriptor)
