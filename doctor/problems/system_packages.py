"""Commands that install compilers, headers and libraries with a system's own package manager."""

from __future__ import annotations

from doctor.facts.host import Host
from doctor.shell import command

_MANAGER_OF = {"fedora": "dnf", "rhel": "dnf", "arch": "pacman", "suse": "zypper"}
_INSTALL = {
    "apt": "apt install",
    "dnf": "dnf install",
    "pacman": "pacman -S",
    "zypper": "zypper install",
    "macos": "brew install",
    "windows": "winget install",
}
_PACKAGES: dict[str, dict[str, str]] = {
    "compiler": {
        "apt": "build-essential",
        "dnf": "gcc gcc-c++ make",
        "pacman": "base-devel",
        "zypper": "gcc-c++ make",
    },
    "python-headers": {"apt": "python{python}-dev", "dnf": "python{python}-devel", "zypper": "python3-devel"},
    "rust": {
        "apt": "cargo",
        "dnf": "cargo",
        "pacman": "rust",
        "zypper": "cargo",
        "macos": "rust",
        "windows": "Rustlang.Rustup",
    },
    "cmake": {**dict.fromkeys(_INSTALL, "cmake"), "windows": "Kitware.CMake"},
    "openmp": {"apt": "libgomp1", "dnf": "libgomp", "zypper": "libgomp1", "macos": "libomp"},
    "opengl": {"apt": "libgl1 libglib2.0-0", "dnf": "mesa-libGL glib2", "pacman": "libglvnd glib2"},
    "venv": {"apt": "python{python}-venv"},
    "c-runtime": {"windows": "Microsoft.VCRedist.2015+.x64"},
    "ffmpeg": {"apt": "ffmpeg", "pacman": "ffmpeg", "macos": "ffmpeg"},
    "espeak": {**dict.fromkeys(_INSTALL, "espeak-ng"), "windows": "eSpeak-NG.eSpeak-NG"},
    "libmagic": {"apt": "libmagic1", "dnf": "file-libs", "pacman": "file", "macos": "libmagic"},
    "pandoc": {**dict.fromkeys(("apt", "dnf", "macos"), "pandoc"), "windows": "JohnMacFarlane.Pandoc"},
    "poppler": {"apt": "poppler-utils", "dnf": "poppler-utils", "pacman": "poppler", "macos": "poppler"},
    "portaudio": {
        "apt": "portaudio19-dev",
        "dnf": "portaudio-devel",
        "pacman": "portaudio",
        "macos": "portaudio",
    },
    "libsndfile": {"apt": "libsndfile1", "dnf": "libsndfile", "pacman": "libsndfile", "macos": "libsndfile"},
    "tesseract": {**dict.fromkeys(("dnf", "pacman", "macos"), "tesseract"), "apt": "tesseract-ocr"},
    "tkinter": {"apt": "python3-tk", "dnf": "python3-tkinter", "pacman": "tk", "macos": "python-tk"},
}
_VISUAL_CPP = "--passive --wait --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"


def need_for(library: str) -> str | None:
    """Of a library or program that a message names."""
    name = library.lower()
    known = {"libgomp": "openmp", "libomp": "openmp", "libgl": "opengl", "libportaudio": "portaudio"}
    own = name.removeprefix("_").partition(".")[0]
    by_file = (need for start, need in known.items() if name.startswith(start))
    return next(by_file, own if own in _PACKAGES and own != "cmake" else None)


def system_install(need: str, host: Host | None, python: str | None = None) -> list[str]:
    """[] where this system has no such package. An unknown Linux is taken for Debian's kind."""
    manager = "apt"
    if host:
        if host.os_family == "immutable":
            return []
        manager = _MANAGER_OF.get(host.os_family or "", "apt") if host.os == "linux" else host.os
    if need == "compiler" and manager == "macos":
        return ["xcode-select --install"]
    if need == "compiler" and manager == "windows":
        tools = "Microsoft.VisualStudio.2022.BuildTools"
        return [command(["winget", "install", tools, "--override", _VISUAL_CPP], host)]
    packages = _PACKAGES[need].get(manager)
    if not packages:
        return []
    install = f"{_INSTALL[manager]} {packages.format(python=python or '3')}"
    # An image or a new system has no package lists, and apt does not fetch them itself.
    lines = ["apt update", install] if manager == "apt" else [install]
    # Most containers run as root, and have no sudo.
    elevated = ["sudo"] if host is None or (host.os == "linux" and not host.container) else []
    return [command([*elevated, *line.split()], host) for line in lines]
