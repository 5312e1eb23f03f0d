"""Whether a log comes from the machine and the environment at hand."""

from __future__ import annotations

import re
from pathlib import Path

from doctor.facts.environment import Environment
from doctor.facts.host import SYSTEMS, Host
from doctor.problems.log import Log
from doctor.problems.phrases import fold

# Only a program that has reached an NVIDIA card or its driver prints these.
_NVIDIA_AT_WORK = (
    "CUDA out of memory",
    "cudaMalloc failed: out of memory",
    "CUDA error: {no kernel image|device-side assert|out of memory|invalid device ordinal}",
    "with CUDA capability sm_{arch}",
    "GPU has compute capability {capability}",
    "NVIDIA driver on your system is too old",
    "Driver/library version mismatch",
    "CUBLAS_STATUS_",
    "no kernel image is available",
    "Found GPU{count} ",
)
_AMD_AT_WORK = (
    "HIP out of memory",
    "HIP error: invalid device function",
    "hipErrorNoBinaryForGpu",
    "/dev/kfd read-write: {Permission|Operation}",
)
_OWN_CARD = (
    "{^}{card} with CUDA capability sm_",
    "Found GPU{count} {card} which is of",
    "Your {card} GPU has compute capability",
)
_CARD = r"\b(?:RTX|GTX) ?(A?\d{3,4})\b|\b(?:Tesla|NVIDIA) ([ABHKLMPTV]\d{1,3})\b"
_BUILD_FOLDERS = ("pip-build-env", "/builds-v", "/.tmp")


def runs_in(log: Log, python: Path) -> bool:
    """Whether a frame of the log lies in this interpreter's environment."""
    prefix = fold(str(python.parent.parent)).rstrip("/")
    return any(line.startswith(f"File {prefix}/") and "-packages/" in line for line in log.folded)


def other_machine(log: Log, host: Host | None) -> str | None:
    """Why the log is plainly another machine's, if it is."""
    if host is None or "pasted" in host.unknown:
        return None
    if log.system and log.system != host.os:
        return f"it was printed on {SYSTEMS[log.system]}, and this machine runs {SYSTEMS[host.os]}"
    if not log.system and log.account.system not in (None, "linux", host.os):  # Linux runs inside the others
        return f"it tells of {SYSTEMS[log.account.system]}, and this machine runs {SYSTEMS[host.os]}"
    if host.os != "macos" and log.has(
        "MPS backend out of memory", "the MPS {backend|device|framework}", "MPS does not support", " on MPS"
    ):
        return "it was printed on a Mac"
    if "gpus" in host.unknown:
        return None
    cards = host.gpus_of("nvidia")
    if not cards and not host.nvidia_fault and log.has(*_NVIDIA_AT_WORK):
        return "it shows an NVIDIA card at work, and this machine has none"
    if not host.gpus_of("amd") and log.has(*_AMD_AT_WORK):
        return "it shows an AMD card at work, and this machine has none"
    card = log.fact("card", *_OWN_CARD) or ""
    ours = [_card_number(card.name) for card in cards]
    if (number := _card_number(card)) and ours and all(ours) and number not in ours:
        return f"it names a card that this machine does not have ({card})"
    return None


def _card_number(name: str) -> str | None:
    match = re.search(_CARD, name)
    return match[1] or match[2] if match else None


def other_environment(log: Log, environment: Environment | None) -> str | None:
    """The folder of packages that the log runs in, if it is not this environment's."""
    if environment is None or environment.described:
        return None
    frames = (re.match(r"File (.{1,300}?/(?:site|dist)-packages)/", line) for line in log.folded)
    folders = [frame[1] for frame in frames if frame and not any(part in frame[1] for part in _BUILD_FOLDERS)]
    ours = {
        fold(package.metadata_dir or "").lower().rpartition("/")[0]
        for package in environment.packages.values()
    }
    prefix = fold(environment.prefix).lower().rstrip("/") + "/"
    for folder in set(folders):
        # IPython writes the home folder as ~, and people cut paths short.
        tail = folder.lower().lstrip("~.")
        if tail.startswith(prefix) or any(own.endswith(tail) for own in ours):
            return None
    return folders[-1] if folders else None


def other_versions(log: Log, environment: Environment | None) -> bool:
    """Its writer names a release that this environment does not have, so theirs is another."""
    if environment is None or environment.described or log.has("-packages/"):
        return False
    return any(
        not f"{environment.version_of(name)}.".replace("+", ".").startswith(f"{version}.")
        for name, version in log.account.versions.items()
    )
