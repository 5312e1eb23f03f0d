"""NVIDIA's driver"""

from __future__ import annotations

from dataclasses import replace

from doctor.facts.finding import Finding
from doctor.facts.host import Gpu, Host
from doctor.planner import nvidia
from doctor.planner.versions import at_least
from doctor.problems.case import Case
from doctor.problems.gpu.driver_install import installation
from doctor.problems.gpu.faults import (
    FABRIC_MANAGER,
    OFF_THE_PATH,
    RELOAD,
    blocking_fault,
)
from doctor.problems.gpu.route import (
    NO_GPU_ERRORS,
    gpu_route,
    has_nvidia,
    likely_cpu_build,
    machine_in_log,
    other_torch,
    ran_elsewhere,
    seen_host,
)
from doctor.problems.problem import (
    ABSENT,
    FAILED,
    UNSUPPORTED,
    Problem,
    Weight,
    Wording,
    hint,
    raised_in,
)

# CUDA cannot start in a fork of a process that has used it.
FORKED = ("DataLoader worker", "forked subprocess")
NO_DRIVER_LIBRARY = (
    "libcuda.so{.1|}: cannot open shared object file",
    "libnvidia-ml.so{.1|}: cannot open shared object file",
    "NVMLError_LibraryNotFound",
    "NVML Shared Library Not Found",
)


def _no_driver(case: Case) -> Finding:
    host = seen_host(case)
    if host and host.nvidia_driver and host.usable_gpus("nvidia"):
        seen = "is in the report" if "pasted" in host.unknown else "works here now"
        works = case.finding(
            f"The program found no NVIDIA driver, although driver {host.nvidia_driver} {seen}.",
            "Run it again. If it runs in a container, start that with `--gpus all`.",
            confirmed=False,
        )
        return gpu_route(case, works)
    if case.clue.says("unsloth"):  # it asks torch, and on Windows pip has usually brought the CPU build
        return gpu_route(case, likely_cpu_build(case, "Unsloth needs a GPU, and torch sees none."))
    return gpu_route(case)


def _driver_fault(case: Case) -> Finding:
    host = seen_host(case)
    if host and not has_nvidia(host):
        return replace(gpu_route(case), problem="no-nvidia-driver")
    if host is None or "driver" in host.unknown or "pasted" in host.unknown:
        return case.finding(commands=["llmdoctor check"])
    works = case.finding(
        fix="The driver works here now: run the program again. If it fails in a container, look at that "
        "container's own NVIDIA libraries.",
        confirmed=False,
    )
    return gpu_route(case, works)


def _not_loaded(case: Case) -> Finding:
    if seen_host(case) is None and case.log.has("requires use of the NVIDIA open kernel modules"):
        fix = "Install the driver's open kernel module, and restart. `llmdoctor check` gives the commands."
        summary = "NVIDIA's closed kernel module cannot drive this card, which needs the open one."
        return case.finding(summary, fix, ["llmdoctor check"])
    if seen_host(case) is None and case.log.has("Key was rejected by service"):
        fix = "Enrol the key that the module is signed with. `llmdoctor check` gives the command."
        return case.finding("Secure Boot refuses NVIDIA's kernel module.", fix, ["llmdoctor check"])
    return _driver_fault(case)


def _init_failed(case: Case) -> Finding:
    reachable = case.system in (None, "linux") and not (case.host and (case.host.wsl or case.host.container))
    if case.log.has("system not yet initialized", "fabric manager"):
        return case.finding(fix=FABRIC_MANAGER.summary, commands=FABRIC_MANAGER.commands * reachable)
    if case.clue.says("busy or unavailable"):
        fix = (
            "Another process holds the card in exclusive mode, or it needs a restart. See which one uses it."
        )
        return gpu_route(case, case.finding(fix=fix, commands=["nvidia-smi"]))
    if case.log.has("fallen off the bus", "GPU is lost", "Unable to determine the device handle"):
        fix = "Restart the computer. If the card is lost again, check its power cables, seating and cooling."
        return gpu_route(case, case.finding("The driver has lost the card.", fix))
    if case.log.has("named symbol not found"):
        fix = "Update Docker Desktop, or the NVIDIA Container Toolkit: an old one omits a library."
        return gpu_route(case, case.finding(fix=fix))
    if case.system == "windows":
        return gpu_route(case, case.finding(fix="Restart the computer. If it stays, reinstall the driver."))
    return gpu_route(case, case.finding(fix=RELOAD.summary, commands=RELOAD.commands) if reachable else None)


def _driver_in_log(case: Case) -> tuple[str, str] | None:
    """torch prints the newest CUDA that the driver runs, 12020 for 12.2. With it, the least such driver."""
    found = case.log.fact("count", "too old (found version {count}")
    if not found or not found.isdecimal():
        return None
    major, minor = int(found) // 1000, int(found) % 1000 // 10
    least = nvidia.least_driver(f"cu{major}0", case.system or "linux")
    return f"{major}.{minor}", max(nvidia.driver_with(f"{major}.{minor}") or "", least or "440")


def _too_old(case: Case) -> Finding:
    host = seen_host(case)
    if host and (not has_nvidia(host) or blocking_fault(host, "nvidia")):
        return gpu_route(case)
    compiles = case.clue.says("ptx", "toolchain")
    if compiles or not (case.log.has("driver on your system is too old") or "torch" in case.clue.packages):
        return _newer_driver(case, host, compiles=compiles)
    if host and case.environment and case.environment.torch_build:
        suits = "The program's torch needs a newer driver, but this environment's suits it."
        return gpu_route(case, ran_elsewhere(case, suits))
    runs, driver = _driver_in_log(case) or (None, None)
    if not (driver or (host and host.nvidia_driver)):
        return _newer_driver(case, host, compiles=False)
    summary = f"This torch needs a newer CUDA than the driver runs{f' ({runs})' if runs else ''}."
    machine = machine_in_log(case, Gpu(vendor="nvidia", name="card"), driver)
    return other_torch(case, machine, "cuda", summary, "Upgrade the driver, or keep it and install")


def _newer_driver(case: Case, host: Host | None, *, compiles: bool) -> Finding:
    """An image, or kernels that the driver compiles, need the very CUDA release and not only its major."""
    cuda = case.fact("cuda")
    least = nvidia.driver_with(cuda) if cuda else None
    summary = f"The program needs a driver for CUDA {cuda}, and the installed one is older." if cuda else None
    if compiles:
        summary = "A package's kernels were built with a newer CUDA than the driver can compile."
    enough = f"{least} or later" if least else "one whose `nvidia-smi` shows that CUDA version or a later one"
    fix = f"Use a build or an image for an older CUDA, or upgrade NVIDIA's driver to {enough}."
    upgraded = host and nvidia.with_best_driver(host)
    if host and upgraded and at_least(upgraded.driver or "", least or "0"):
        remedy = installation(host)
        return case.finding(summary, f"{fix} {remedy.summary}", remedy.commands)
    return case.finding(summary, fix, ["nvidia-smi"])


def _mismatch(case: Case) -> Finding:
    found = _driver_fault(case)
    if found.confirmed or not case.clue.says("803", "804", "compat", "unsupported display driver"):
        return found
    fix = (
        f"{OFF_THE_PATH.summary} In an image, that is /usr/local/cuda/compat. If there is none and the "
        "driver has just been updated, restart."
    )
    if case.clue.says("804", "forward compat"):  # a compat library is used only where it is the newer
        fix = f"Upgrade the host's driver, or use an earlier image, built for the driver's CUDA. Else: {fix}"
    return case.finding(fix=fix, commands=OFF_THE_PATH.commands)


PROBLEMS = [
    Problem(
        "no-nvidia-driver",
        "The program asks for CUDA, and finds no NVIDIA driver.",
        "CUDA needs an NVIDIA card and its driver. The message is the same whether the card or only "
        "the driver is missing, so its advice to install a driver is often wrong.",
        "With no NVIDIA card, change the script to run on the CPU (on a Mac, MPS; with an AMD card, "
        "install the ROCm build). Only a machine that has an NVIDIA card needs the driver, and a container "
        "needs `--gpus all` as well. `llmdoctor check` says which this is.",
        [
            Wording(
                "Found no NVIDIA driver on your system",
                "WSL environment detected but no adapters were found",
                "nvidia-smi: {command |}not found",
                "command not found: nvidia-smi",
                "Command 'nvidia-smi' not found",
                "'nvidia-smi' is not recognized",
                "No such file or directory: 'nvidia-smi'",
                "Could not {find module|load dynamic library} 'nvcuda.dll'",
                "nvcuda.dll {not found|was not found|is missing}",
                "CUDA driver is a stub library",
                "{Unable|Failed} to load nvcuda.dll",
                "Could not load NVML library",
                "cannot open libcuda.so",
                "Error loading libcuda.so",
                "Unable to load CUDA driver",
                "Unable to find CUDA driver library",
                "CUDA driver library cannot be found",
                "cuda driver can't be loaded",
                "NVIDIA-SMI couldn't find libnvidia-ml.so",
                *NO_DRIVER_LIBRARY,
            ),
            Wording(
                "0 active drivers ([]). There should only be one",
                "Unsloth: No NVIDIA GPU found",
                "Unsloth currently only works on NVIDIA",
                "Unsloth cannot find any torch accelerator",
                "Please check that you have an NVIDIA GPU and installed a driver",
                "nvml ... ERROR_LIBRARY_NOT_FOUND",
                "Cannot find NVIDIA driver",
                "No NVIDIA driver",
                "NVIDIA driver {was |is |}not {found|installed}",
                "Unable to load libcuda",
                "Failed to load libcuda",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "No NVIDIA GPU detected",
                "kernel driver does not appear to be running on this host",
                "Could not find cuda drivers on your machine",
                weight=Weight.WARNING,
            ),
            hint(
                "NVIDIA driver",
                "CUDA driver",
                "NVIDIA GPU",
                "libcuda.so",
                "nvcuda.dll",
                "libnvidia-ml",
                "nvml.dll",
                "nvidia-smi",
                complaint=(*ABSENT, "no nvidia", "no cuda driver"),
            ),
            hint("nvml", complaint=ABSENT, unless=["pynvml does not seem", "No module named"]),
            hint(
                "No NVIDIA",
                "no CUDA GPU",
                "no CUDA device",
                "no GPU {was |is |}{found|detected|available}",
                complaint=("",),
            ),
            hint(
                "libcuda.so",
                "nvcuda",
                "libnvidia-ml",
                "nvidia-smi",
                complaint=FAILED,
                unless=["libcuda.so.5", "libcuda.so.4"],
            ),
        ],
        _no_driver,
        (*NO_GPU_ERRORS, "llama-cpp-build"),
    ),
    Problem(
        "driver-not-loaded",
        "The NVIDIA driver is installed, but its kernel module is not running.",
        "The module is built for one kernel. It goes missing after a kernel update that did not rebuild it, "
        "when Secure Boot refuses it unsigned, or when nouveau has taken the card.",
        "Reboot. If that does not help, install the kernel's headers and reinstall the driver, so that "
        "the module is rebuilt. `llmdoctor check` tells these causes apart.",
        [
            Wording(
                "couldn't communicate with the NVIDIA driver",
                "Module nvidia{suffix} not found",
                "could not insert 'nvidia{suffix}'",
                "nvml error: driver not loaded",
                "NVML: Driver Not Loaded",
                "NVML_ERROR_DRIVER_NOT_LOADED",
                "NVMLError_DriverNotLoaded",
                "NVIDIA driver is not loaded",
                "Failed to load the NVIDIA kernel module",
                "NVIDIA kernel module missing",
                "The NVIDIA probe routine was not called",
                "Nouveau kernel driver is currently in use",
                "requires use of the NVIDIA open kernel modules",
                "RmInitAdapter failed",
                "initialization error: driver {error|rpc error}",
                "could not open the device file /dev/nvidia",
                "/dev/nvidia{ctl|-uvm|0}: no such file",
                "Failed to query NVIDIA devices",
                "Unable to load the kernel module 'nvidia",
                "Failed to {insert|find} module 'nvidia",
                "Failed to initialize the NVIDIA kernel module",
                "nvidia: module verification failed",
                "NVIDIA-SMI has failed because",
                "Bad return status for module build",
                "cuda error: unknown error: unknown",
            ),
            Wording(
                "{^}No devices were found",
                "Key was rejected by service",
                "Make sure that the latest NVIDIA driver is installed and running",
                weight=Weight.SYMPTOM,
            ),
            hint(
                "nvidia module",
                "nvidia kernel module",
                "nvidia.ko",
                complaint=(*ABSENT, "fail", "not loaded"),
            ),
            hint(
                "/dev/nvidia",
                "nvidia{-|_}{uvm|drm|modeset}",
                "nvidia-persistenced",
                "nvidia-dkms",
                "nouveau",
                "NVRM:",
                complaint=(*ABSENT, "fail", "error", "in use"),
            ),
        ],
        _not_loaded,
        (*NO_GPU_ERRORS, "no-nvidia-driver", "container-no-gpu", "cuda-init-failed"),
    ),
    Problem(
        "cuda-init-failed",
        "The NVIDIA driver is there, but CUDA cannot start.",
        "The driver's nvidia_uvm module is stuck, often after a suspend, or a card has dropped off the bus, "
        "or a multi-GPU server lacks its Fabric Manager. Reinstalling Python packages changes nothing.",
        "Stop the programs that use the card and reload the nvidia_uvm module, or reboot. In a "
        "container, do that on the host.",
        [
            Wording(
                "CUDA unknown error",
                "system not yet initialized",
                "CUDA driver initialization failed",
                "cuda driver library init failure",
                "{cudart|nvcuda} init failure: {3|999|802}",
                "failed to initialize CUDA: {unknown error|initialization error}",
                "CUDA_ERROR_{UNKNOWN|NOT_INITIALIZED|SYSTEM_NOT_READY}",
                "cudaError{SystemNotReady|InitializationError|DevicesUnavailable}",
                "CUDA-capable device{(s) is/are|s are} busy or unavailable",
                "GPU has fallen off the bus",
                "Error {500|304|999|802}: {named symbol not found|OS call failed|unknown error}",
                "CUDA initialization failure",
                "Failed to initialize NVML: Insufficient Permissions",
                "Cuda failure 'system not yet",
                "CUDA error 999",
                "cudaErrorUnknown",
                "cudaGetDeviceCount{() failed| returned 30| returned 999| returned 802}",
                "GPU is lost. Reboot the system",
                "Unable to determine the device handle for GPU",
                "Unexpected error from cudaGetDeviceCount()",
            ),
            Wording(
                "CUDA error: {initialization|unknown} error",
                "cuda runtime error ({999|30|3})",
                "CUDA failure {999|3}:",
                "cuInit {failed|err|returned}",
                "failed call to cuInit",
                "failed to initialize CUDA",
                weight=Weight.SYMPTOM,
                unless=FORKED,
            ),
            Wording(
                "Setting the available devices to be zero",
                "Did you run some cuda functions before calling NumCudaDevices",
                "error={999|3|30|802} : {unknown|initialization|system}",
                "CUDA failed with error {unknown|initialization} error",
                "Call to cuInit results in",
                "CUDA error {3|802} at",
                "Failed to initialize CUDA runtime",
                "CUDA call failed lazily at initialization",
                "Could not initialize CUDA",
                unless=FORKED,
                weight=Weight.SYMPTOM,
            ),
            Wording("Can't initialize NVML", weight=Weight.HINT),
            hint(
                "initialize CUDA",
                "CUDA init",
                "cuInit",
                "cudaGetDeviceCount",
                complaint=("fail", "error", "unable", "cannot", "could not"),
                unless=FORKED,
            ),
            hint("fabric{ |-|}manager", complaint=("fail", "error", "not ")),
            raised_in("torch/cuda/__init__", errors="Runtime"),
            hint(
                "cuDevicePrimaryCtxRetain",
                "cuCtxCreate",
                "CudaSupportError",
                "NVML init",
                "nvmlInit",
                "initialize NVML",
                complaint=FAILED,
            ),
        ],
        _init_failed,
        NO_GPU_ERRORS,
    ),
    Problem(
        "driver-library-mismatch",
        "The NVIDIA driver's libraries and its running kernel module are of different versions.",
        "An update replaced the libraries while the old module stayed loaded. In a container, the image's "
        "forward-compatibility libraries (cuda/compat) can be at odds with the host's driver in "
        "the same way.",
        "Reboot. If it stays, two drivers are installed: remove both and install one. In a container, take "
        "cuda/compat off the library path or upgrade the host's driver.",
        [
            Wording(
                "Driver/library version mismatch",
                "system has unsupported display driver",
                "forward compatibility was attempted on non supported HW",
                "CUDA_ERROR_{SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED_ON_DEVICE}",
                "cudaErrorSystemDriverMismatch",
                "cudaErrorCompatNotSupportedOnDevice",
                "NVRM: API mismatch",
                "NVMLError_LibRmVersionMismatch",
                "RM has detected an NVML/RM version mismatch",
                "kernel version ... does not match DSO version",
                "init failure: 80{3|4}",
                weight=Weight.CAUSE,
            ),
            Wording(
                "cannot find working devices in this configuration",
                "CUDA error {803|804} at",
                "CUDA failure {803|804}",
                "error={803|804} :",
                "this kernel module has the version",
                "Mismatch in versions between nvidia-smi and NVML",
                weight=Weight.SYMPTOM,
            ),
            hint("driver version", "kernel module", complaint=("mismatch", "does not match", "has version")),
            hint("NVML", "nvidia-smi", "libcuda", "NVIDIA driver", complaint=("mismatch", "not match")),
        ],
        _mismatch,
        (*NO_GPU_ERRORS, "cuda-init-failed", "container-no-gpu"),
    ),
    Problem(
        "driver-too-old",
        "The NVIDIA driver is older than the CUDA that the program was built for.",
        "Wheels and images bring their own CUDA runtime, but the driver must be of the same CUDA major "
        "version or a later one. An installed toolkit or `nvcc` plays no part.",
        "Install a build for an older CUDA, or upgrade the driver. `llmdoctor check` names the build "
        "that suits it.",
        [
            Wording(
                "The NVIDIA driver on your system is too old",
                "CUDA driver version is insufficient for CUDA runtime version",
                "provided PTX was compiled with an unsupported toolchain",
                "unsatisfied condition: cuda>={cuda}",
                "cudaErrorInsufficientDriver",
                "cudaErrorUnsupportedPtxVersion",
                "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
                "API call is not supported in the installed CUDA driver",
                "NVIDIA driver {is |}too old",
                "cudart init failure: 35",
                "cudaGetDeviceCount returned 35",
                "This container was built for NVIDIA Driver Release",
                "Minimum required NVIDIA driver",
                "Unsupported .version ...; current version is",
                "undefined symbol: "
                "{cuGetProcAddress_v2|cuModuleGetFunctionCount|cuTensorMapEncodeTiled|cuLaunchKernelEx}",
                "undefined symbol: nvmlDeviceGet",
                "Can't find nvmlDeviceGet",
                weight=Weight.CAUSE,
            ),
            Wording(
                "device kernel image is invalid",
                "CUDA error 222",
                "CUDA error 35 at",
                "Please update your GPU driver by downloading",
                "error=35 :",
                "CUDA failure 35",
                "cudaErrorCallRequiresNewerDriver",
                "CUDA_ERROR_INVALID_PTX",
                "a PTX JIT compilation failed",
                "requires a newer {NVIDIA |}driver",
                "is older than the {ptxas|PTX compiler} CUDA version",
                "Your CUDA driver is older",
                "UNSUPPORTED (in user mode)",
                weight=Weight.SYMPTOM,
            ),
            Wording("unsupported CUDA version: driver", weight=Weight.HINT),
            hint(
                "NVIDIA driver",
                "CUDA driver",
                "GPU driver",
                "driver version",
                "newer driver",
                complaint=(
                    "too old",
                    "insufficient",
                    "update",
                    "upgrade",
                    "outdated",
                    "older than",
                    "or newer",
                    "or later",
                    "minimum",
                ),
            ),
            hint("PTX JIT", "PTX version", complaint=("fail", *UNSUPPORTED)),
            hint("insufficient driver", "InsufficientDriver", "unsupported PTX", complaint=FAILED),
        ],
        _too_old,
        (*NO_GPU_ERRORS, "cuda-init-failed", "no-nvidia-driver"),
    ),
]
