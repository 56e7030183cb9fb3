"""Choosing a device, and making a process's arithmetic repeatable on it."""

import time

import torch


def prepare(device: str, threads: int) -> torch.device:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's state for dead units decays into denormals, which are slow.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False  # One cache serves CPUs and GPUs, so features stay float32.
    return torch.device(device)


def clock(device: torch.device) -> float:
    """Seconds of the GPU, or of one core: processor time does not grow when the machine is busy."""
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()


def hardware(device: torch.device) -> str:
    """What `clock` counts the seconds of."""
    return "one CPU core" if device.type == "cpu" else torch.cuda.get_device_name(device)
