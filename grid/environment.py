"""The software and the machine that this process runs on."""

import json
import os
import platform
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil
import torch

PACKAGES = ("sergrid", "torch", "torchaudio", "transformers", "numpy", "scipy", "av", "POT", "optuna", "ray")
CHECKOUT = Path(__file__).parents[1]


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that a result can depend on."""
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in PACKAGES}


@cache
def commit() -> str | None:
    """Return the git commit that sergrid runs from or was installed from. A plain wheel has none."""
    if (CHECKOUT / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip() or None
    origin = json.loads(metadata.distribution("sergrid").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def machine() -> dict[str, object]:
    """Describe this machine, without its name or its user's."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": torch.cpu.get_capabilities().get("cpu_name") or torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
    }
