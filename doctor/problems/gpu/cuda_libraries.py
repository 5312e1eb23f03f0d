"""CUDA's libraries and its compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from doctor.facts.environment import LoadFault
from doctor.facts.finding import Change, Finding, Remedy
from doctor.problems.case import Case, Clue, EnvironmentCase
from doctor.problems.commands import conda_reinstall
from doctor.problems.gpu.route import has_nvidia, seen_host
from doctor.problems.gpu.unused import unsuitable_torch
from doctor.problems.problem import ABSENT, FAILED, Problem, Stage, Weight, Wording, hint, in_environment
from doctor.problems.stack import torch_version
from doctor.shell import shell_of

_CUDA_LIBRARY = (
    r"(?i)(?:lib)?(?:cu(?:dart|dnn|blas|sparse|fft|rand|solver|pti|file)"
    r"|nv(?:rtc|jitlink|shmem|toolsext|infer)|nccl)"
)
# These link to torch, so they must be the build for its CUDA.
_BUILT_WITH_TORCH = ("torchaudio", "torchvision", "torchcodec", "vllm", "flash_attn", "xformers")
LIBRARY_NOT_FOUND = (
    "{library}: cannot open shared object file",
    "Could not {load|locate|dlopen} {library |dynamic library |}'{library}",
    "Library {library} is not found or cannot be loaded",
)


def is_cuda_library(clue: Clue) -> bool:
    return bool(re.match(_CUDA_LIBRARY, clue.facts.get("library", "")))


def _needed_by(case: Case) -> str | None:
    """torch also loads the libraries of other packages, for them."""
    others = [name for name in case.clue.packages if name != "torch" or not case.log.has("in load_library")]
    return next(iter(others), None)


def _missing(case: Case) -> Finding:
    library = case.fact("library")
    summary = f"The CUDA library {library} cannot be found." if library else None
    host, package = seen_host(case), _needed_by(case)
    no_card = host is not None and not has_nvidia(host)
    if package == "torch" or case.clue.says("system path"):
        fix = "torch lacks the nvidia-* packages that it depends on: install them."
        if no_card:
            fix += (
                " This build needs their gigabytes even with no NVIDIA card, as here. For a new environment "
                "with the CPU build, run `llmdoctor install` instead."
            )
        torch = torch_version(case)
        # Asking for the same torch brings absent packages, but not files that a listed one has lost.
        line = (
            case.doctor("fix") if case.environment else case.install(f"torch=={torch}" if torch else "torch")
        )
        return case.finding(summary, fix, [line], culprits=["torch"])
    if no_card:
        fix = (
            "This machine has no NVIDIA card: install the CPU build of the package, not the library. Remove "
            "a package that has none."
        )
        commands = [case.doctor("fix")] if package in ("torchaudio", "torchvision") else []
        return case.finding(summary, fix, commands, culprits=[package])
    if package in _BUILT_WITH_TORCH and (major := re.search(r"libcudart\.so\.(\d+)", library or "")):
        summary = f"{package} was built for CUDA {major[1]}, and torch for another."
        fix = (
            f"Install the {package} that was built for this torch and its CUDA, from the same index as torch."
        )
        return case.finding(summary, fix, [case.doctor("fix")], culprits=[package])
    if folder := _folder_of(case, library or ""):
        fix = (
            "torch brought that library, but other packages do not look in its folder. Put it on the "
            "library path."
        )
        return case.finding(
            summary, fix, [case.set("LD_LIBRARY_PATH", folder)], culprits=[package], confirmed=True
        )
    return _from_pypi(case, summary, package) or case.finding(
        summary, commands=[case.doctor("check")], culprits=[package]
    )


def _from_pypi(case: Case, summary: str | None, package: str | None) -> Finding | None:
    """NVIDIA publishes each library of CUDA 12 as a wheel, which can stand beside any torch."""
    name = (case.fact("library") or case.clue.line).lower()
    match = re.search(r"(cudnn|cublas|cudart)[a-z_]*?(?:\.so\.|64_)(\d+)", name)
    if not match or package in _BUILT_WITH_TORCH:
        return None
    # cuDNN's wheels for CUDA 12 and 13 put their files in one folder.
    clash = match[1] == "cudnn" and case.installed("nvidia-cudnn-cu13")
    if clash or match[2] != ("9" if match[1] == "cudnn" else "12"):
        return None
    part = match[1].replace("cudart", "cuda-runtime")
    folder = case.command(
        case.python, "-c", f"import nvidia.{part.replace('-', '_')} as m; print(*m.__path__)"
    )
    commands = [case.install(f"nvidia-{part}-cu12")]
    if "64_" in name:
        fix = "Install NVIDIA's wheel of it. Then add to PATH the `bin` inside the folder that this prints."
        return case.finding(summary, fix, [*commands, folder], culprits=[package])
    if shell_of(case.target) == "fish":
        commands.append(f"set -gx --path --prepend LD_LIBRARY_PATH ({folder})/lib")
    else:
        commands.append(f'export LD_LIBRARY_PATH="$({folder})/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    fix = "Install NVIDIA's wheel of it, and put its folder on the library path before Python starts."
    if match[1] == "cudnn" and case.log.has("whisper", "ctranslate"):
        fix += " If you have cuDNN 8, ctranslate2==4.4.0 works with that."
    return case.finding(summary, fix, commands, culprits=[package])


def _folder_of(case: Case, library: str) -> str | None:
    """Where an installed nvidia-* package keeps this major version of the library."""
    match = re.fullmatch(r"lib(cudnn|cublas|cudart)\w*\.so\.(\d+)", library)
    if not match or not case.environment:
        return None
    part = match[1].replace("cudart", "cuda-runtime")
    for name, package in case.environment.packages.items():
        named = re.fullmatch(rf"nvidia-{part}(-cu\d+)?", name)
        if named and package.version.startswith(f"{match[2]}.") and package.metadata_dir:
            # Packages with no CUDA version in their names share one folder, which has it in its own.
            folder = part.replace("-", "_") if named[1] else f"cu{match[2]}"
            return f"{package.metadata_dir.rpartition('/')[0]}/nvidia/{folder}/lib"
    return None


def _broken_pins(case: Case) -> list[str]:
    """torch's own nvidia-* requirements that the environment does not meet."""
    torch = case.environment.packages.get("torch") if case.environment else None
    pins = (
        re.match(r"(nvidia-[a-z0-9-]+) ?\(?==([\d.]+)(?![\d.*])", text)
        for text in (torch.requires if torch else ())
    )
    return [f"{pin[1]}=={pin[2]}" for pin in pins if pin and case.installed(pin[1]) not in (None, pin[2])]


def _conflict(case: Case) -> Finding:
    if pins := _broken_pins(case):
        names = [pin.partition("=")[0] for pin in pins]
        summary = f"torch needs another release of {', '.join(names)} than the installed one."
        return case.finding(
            summary, "Install what torch pins.", [case.install(*pins)], culprits=names, confirmed=True
        )
    if case.system == "windows":
        return case.finding(
            fix="Take the CUDA toolkit's and cuDNN's folders off PATH, so that torch loads its own copies."
        )
    commands = [case.unset("LD_LIBRARY_PATH"), case.doctor("check", "--deep")]
    if case.clue.says("undefined symbol: nccl"):
        return case.finding(
            "The NCCL library that was loaded is older than the one that this package was built with.",
            "Install the nvidia-nccl-cu12 or nvidia-nccl-cu13 that torch asks for, and only one of the two; "
            "an extension may need a newer one. Run without LD_LIBRARY_PATH, which may hold an older NCCL.",
            commands,
        )
    return case.finding(commands=commands)


def _toolkit(case: Case) -> Finding:
    host, found = seen_host(case), case.fact("found")
    torch_build = case.environment.torch_build if case.environment else None
    build = re.fullmatch(r"cu(\d+)(\d)", torch_build or "")
    cuda = case.fact("cuda") or (build and f"{build[1]}.{build[2]}")
    if case.system == "macos" or (host and not has_nvidia(host)):
        ways = "Leave this package out, or build it without CUDA: its kernels run only on NVIDIA cards."
        if cuda and case.system != "macos":
            ways += (
                f" To build it for another machine, as in an image, point CUDA_HOME at CUDA toolkit {cuda} "
                "and name that machine's compute capability in TORCH_CUDA_ARCH_LIST."
            )
        summary = "The package is being built for CUDA, and this machine has no NVIDIA card."
        return case.finding(summary, ways, confirmed=True if host else None)
    # A CPU build of torch calls CUDA_HOME unset whatever it holds.
    ignored = torch_build == "cpu" and case.clue.says("cuda_home environment variable")
    if ignored and (fault := unsuitable_torch(case)):
        return replace(fault, severity="error", confirmed=True)
    mismatch = f"The CUDA toolkit is {found}, and torch was built with {cuda}." if found and cuda else None
    fix = (
        f"Install a prebuilt wheel, or CUDA toolkit {cuda} to match torch, and point CUDA_HOME at it."
        if cuda
        else None
    )
    home = f"/usr/local/cuda-{cuda}" if cuda else "/usr/local/cuda"
    return case.finding(mismatch, fix, [] if case.system == "windows" else [case.set("CUDA_HOME", home)])


def _in_environment(case: EnvironmentCase) -> Iterator[Finding]:
    """torch's own libraries do not load: NVIDIA's are missing, of other versions, or overridden."""
    survey = case.survey
    fault = dict(survey.unloadable).get("torch")
    overridden = fault is not None and bool({fault.library, fault.file} & set(survey.overriding))
    if survey.overriding:
        yield case.finding(
            "LD_LIBRARY_PATH makes torch load other libraries than those that came with it.",
            "torch needs no CUDA toolkit. Clear the variable, here and in your shell's start-up file:",
            [case.unset("LD_LIBRARY_PATH")],
            culprits=["LD_LIBRARY_PATH", *survey.overriding],
            problem="cuda-library-conflict",
            severity="error" if overridden else "warning",
            evidence="\n".join(
                [*survey.overriding, case.why_unloadable(fault) if fault and overridden else ""]
            ),
        )
    if fault and not overridden and not _is_told_elsewhere(fault, case):
        yield _unloadable(fault, case)


def _is_told_elsewhere(fault: LoadFault, case: EnvironmentCase) -> bool:
    harmed = [file for damage in case.survey.damage for file in (*damage.missing, *damage.short)]
    return any(wheel.package == "torch" for wheel in case.survey.foreign) or any(
        file == fault.file or os.path.basename(file) == fault.library  # noqa: PTH119
        for file in harmed
    )


def _unloadable(fault: LoadFault, case: EnvironmentCase) -> Finding:
    conflicts = [c for c in case.survey.conflicts if c.name.startswith(("nvidia-", "cuda-"))]
    stem = os.path.basename(fault.library).partition(".")[0].removeprefix("lib").lower()  # noqa: PTH119
    conflicts.sort(key=lambda conflict: not stem or stem not in conflict.name)
    torch = case.named("torch")
    problem, changes = "broken-install", []
    if conflicts:
        missing = fault.kind == "library"
        problem = "cuda-library-missing" if missing else "cuda-library-conflict"
        state = "missing" if missing else "of other versions"
        summary = f"{torch} needs NVIDIA's libraries, which are {state}."
        advice = Remedy("Install the ones that this torch was built with.")
        changes = [Change(install=tuple(dict.fromkeys(case.bounded(c.name) for c in conflicts)))]
    elif fault.conda_package:
        summary = f"{torch} cannot load a library of conda's {fault.conda_package}."
        advice = conda_reinstall(fault.conda_package, case.host, case.environment)
    elif fault.kind == "version" and not fault.library.startswith(case.environment.prefix):
        problem = "system-library-too-old"
        summary = f"{torch} needs a newer {fault.library} than this system has."
        advice = Remedy("Install the versions that suit this system:", ("llmdoctor install",))
    else:
        summary = f"{torch} cannot load its libraries."
        advice, changes = Remedy("Install torch again."), [case.reinstalling("torch")]
    return case.finding(
        summary,
        advice.summary,
        advice.commands,
        problem=problem,
        culprits=[*(conflict.name for conflict in conflicts[:2]), "torch", *(c.name for c in conflicts[2:])],
        evidence=case.why_unloadable(fault),
        changes=changes,
    )


PROBLEMS = [
    Problem(
        "cuda-library-missing",
        "A CUDA library that the program needs cannot be found.",
        "torch gets its CUDA libraries from the nvidia-* packages. Other packages expect them on the "
        "library path, in the major version that ends the file's name: a package built for one CUDA cannot "
        "use another's.",
        "Install the build of the package that matches torch's CUDA, or the torch build that matches the "
        "package (cu130 for a file that ends in 13, cu128 for 12). Or install the missing library in that "
        "version, and put its folder on LD_LIBRARY_PATH (on Windows, PATH).",
        [
            Wording(*LIBRARY_NOT_FOUND, when=is_cuda_library, unless=["CUDA Setup failed despite"]),
            Wording(
                "Unable to load any of ...libcudnn",
                "Invalid handle. Cannot load symbol cudnn",
                "lib{cu|nv|nccl}...not found in the system path",
                "{cudnn|cublas|cublasLt|cudart|nvrtc|cufft|cusparse}{suffix}.dll{ was| is|} {not "
                "found|missing}",
                "Could not find module '{cudnn|cublas|cudart|nvrtc}",
                "Could not locate zlibwapi.dll",
                "Library cudart is not initialized",
                "Require cuDNN {count}",
                "No such file or directory: '...libcud{art|nn}",
                "failed to open {lib|}nvrtc-builtins",
                "Failed to create CUDAExecutionProvider",
                "CUDA_PATH is set but CUDA wasn{suffix} able to be loaded",
                "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
                "Cannot dlopen some GPU libraries",
                "`onnxruntime-gpu` package is installed, but CUDA requirements could not be loaded",
                "Cannot find libcufile.so",
            ),
            Wording(
                "Failed to load library {lib|}onnxruntime_providers_cuda",
                "CuPy failed to load",
                "Unable to load cuDNN",
                "Unable to load cu{BLAS|SPARSE|FFT|SOLVER}",
                "DNN library is not found",
                "CUDA runtime library was not detected",
                "Cannot load cudnn shared library",
                "libcudnn.so ... is not configured correctly",
                weight=Weight.SYMPTOM,
            ),
            hint(
                "cudnn",
                "cublas",
                "cudart",
                "libnvrtc",
                "libnccl",
                "libcusparse",
                complaint=ABSENT,
                unless=["valid cuDNN algorithm", "CUDA SETUP", "Unable to register"],
            ),
            hint(
                "CUDA {runtime|library|libraries}",
                "libcu{fft|rand|solver|pti}",
                "libnv{JitLink|ToolsExt|infer}",
                "cufft64",
                complaint=ABSENT,
                unless=["CUDA SETUP", "No CUDA runtime is found"],
            ),
            hint(
                "cudart64_",
                "cublas64_",
                "cudnn64_",
                "libcudart.so",
                "libcublas.so",
                "libcudnn",
                "libcublasLt",
                "libnvrtc",
                complaint=FAILED,
                unless=["CUDA SETUP", "undefined reference"],
            ),
        ],
        _missing,
        ("llama-cpp-build", "extension-abi-mismatch", "windows-dll"),
    ),
    Problem(
        "cuda-library-conflict",
        "A CUDA library of another version is loaded in place of the one that torch brought.",
        "LD_LIBRARY_PATH comes before a wheel's own folders, so a system toolkit on it wins. Packages "
        "for two CUDA versions in one environment also overwrite each other's files.",
        "Run without LD_LIBRARY_PATH. If the error stays, reinstall torch with its nvidia-* packages.",
        [
            Wording(
                "undefined symbol: "
                "{__nvJitLink|nvJitLink|nccl|cudnn|cublas|cusparse|cupti|nvshmem|cuda|__cuda|nvrtc}",
                ", version lib{cu|nvJitLink|nccl}",
                "version lib{cu|nv}{suffix} not {defined in file|found}",
                "libcu{suffix}: undefined symbol",
                "cuDNN version incompatibility",
                "LD_LIBRARY_PATH contains incompatible version of cudnn",
                "CUDNN_STATUS_{SUBLIBRARY_|}VERSION_MISMATCH",
                "Loaded runtime CuDNN library: ... but source was compiled with",
                "cuDNN version mismatch",
                "[WinError 127] ... Error loading ...{/cudnn|/cublas|/cusparse|/nvrtc}",
                unless=["ERROR: ...python{suffix}: undefined symbol: cudaRuntimeGetVersion"],  # bitsandbytes
                weight=Weight.CAUSE,
            ),
            Wording("Multiple libcudart libraries found", "Could not load symbol cudnnGetLibConfig"),
            Wording(
                "{GET|FIND} was unable to find an engine to execute this computation", weight=Weight.SYMPTOM
            ),
            Wording("CUDNN_STATUS_NOT_INITIALIZED", weight=Weight.HINT),
            hint(
                "cudnn",
                "cublas",
                "libnccl",
                "nvJitLink",
                complaint=("mismatch", "incompatib", "undefined symbol", "entry point"),
            ),
            hint("nvJitLink", "ncclComm{suffix} ", complaint=FAILED),
        ],
        _conflict,
        checks=[in_environment(Stage.LIBRARIES, _in_environment)],
    ),
    Problem(
        "cuda-toolkit-missing",
        "Building this package needs a CUDA toolkit that matches torch, and none was found.",
        "torch's wheels bring CUDA's runtime but not its compiler, nvcc. Packages that compile kernels need "
        "the toolkit in torch's CUDA version. Of NVIDIA's images, only those tagged devel have it.",
        "Install a prebuilt wheel if there is one. Otherwise install the toolkit of torch's CUDA version "
        "(`torch.version.cuda`) and point CUDA_HOME at it.",
        [
            Wording(
                "CUDA_HOME environment variable is not set",
                "fatal error: {cuda_|thrust/|cub/|nv/target|crt/host_}{suffix}: No such file",
                "CUDA_HOME {does not exist|is not set|not set|not found}",
                "Cannot find CUDA_HOME",
                "Could not find {nvcc|`nvcc` executable}",
                "nvcc {was not|not|is not} found",
                "nvcc: {command not found|not found|No such file}",
                "command not found: nvcc",
                "'nvcc' is not recognized",
                "Failed to find nvcc",
                "{No such file or directory|Permission denied}: ...nvcc",
                "No CMAKE_CUDA_COMPILER could be found",
                "CUDA Toolkit not found",
                "Could NOT find CUDA{Toolkit| }",
                "CUDA_TOOLKIT_ROOT_DIR not found",
                "The CUDA compiler identification is unknown",
                "Failed to detect a default CUDA architecture",
                "{cuda|cuda_runtime|cuda_runtime_api|cuda_fp16|cuda_bf16|cublas_v2|cusparse|curand}.h: "
                "No such file",
                "detected CUDA version ({found}) mismatches the version that was used to compile "
                "PyTorch ({cuda})",
                "Installed CUDA version {found} does not match the version torch was compiled with {cuda}",
                "mismatches the version that was used to compile",
                "is only supported on CUDA {cuda} and above",
                "Cuda extensions are being compiled with a version of Cuda that does not match",
                "libdevice not found at",
                "CMAKE_CUDA_COMPILER-NOTFOUND",
                "CMAKE_CUDA_COMPILER not set",
                "CUDA_NVCC_EXECUTABLE-NOTFOUND",
                "CUDA_CUDART_LIBRARY-NOTFOUND",
                weight=Weight.CAUSE,
            ),
            Wording(
                "CUDA compiler identification source file",
                "Could not find compiler set in environment variable CUDACXX",
                "cannot find -l{cuda|cublas|curand|cusparse|culibos}",
                weight=Weight.SYMPTOM,
            ),
            hint(
                "nvcc",
                "CUDA_HOME",
                "CUDA_PATH",
                "CUDA toolkit",
                "CUDAToolkit",
                "CUDA compiler",
                complaint=(*ABSENT, "not set", "not exist", "required"),
                unless=["No CUDA runtime is found"],
            ),
            hint(
                "CMAKE_CUDA_",
                "CUDACXX",
                "CUDAToolkit",
                "bin/nvcc",
                "libnvvm",
                "ptxas' ",
                "CUDA headers",
                complaint=FAILED,
            ),
            Wording("nvcc (CUDA compiler) not found"),
        ],
        _toolkit,
        ("build-tools-missing", "llama-cpp-build", "flash-attn-missing"),
    ),
]
