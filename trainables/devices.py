"""Choosing a device, and making a process's arithmetic repeatable on it."""

import torch


def prepare(device: str, threads: int) -> torch.device:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's state for dead units decays into denormals, which are slow.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False  # One cache serves CPUs and GPUs, so features stay float32.
    return torch.device(device)
