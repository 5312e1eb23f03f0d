"""llama.cpp, and the programs that carry it."""

from __future__ import annotations

from doctor.facts.finding import Finding
from doctor.problems.case import Case
from doctor.problems.gpu.route import seen_host
from doctor.problems.problem import FAILED, Problem, Weight, Wording, hint, raised_in
from doctor.problems.system_packages import system_install

_BINDING = "llama-cpp-python"
_NO_BUILD = (
    "Or take a prebuilt wheel: pip's `--prefer-binary --extra-index-url "
    "https://abetlen.github.io/llama-cpp-python/whl/cpu` (whl/cu124 for CUDA). Ollama needs no build either."
)
LLAMA_CPP = (_BINDING, "llama_cpp", "llama.cpp", "libllama", "llama.dll", "ggml")
NO_CMAKE_COMPILER = (
    "CMAKE_{C|CXX}_COMPILER not set",
    "No CMAKE_{C|CXX}_COMPILER could be found",
    "Could not find compiler set in environment variable",
    "CMake was unable to find a build program",
    "could not find any instance of Visual Studio",
    "Running 'nmake' '-?' failed",
    "scikit-build could not get a working generator",
)


def _rebuild(case: Case) -> list[str]:
    if case.lacks(_BINDING):
        return [case.install("--no-cache-dir", _BINDING)]
    # Forcing its dependencies too would put NumPy 2 under an old torch. The second command adds what lacks.
    forced = case.install("--upgrade", "--force-reinstall", "--no-deps", "--no-cache-dir", _BINDING)
    return [forced, case.install(_BINDING)]


def _build(case: Case) -> Finding:
    is_binding = case.log.has(_BINDING, "llama_cpp", "python", "pip ", "scikit") or case.installed(_BINDING)
    if case.log.has(*NO_CMAKE_COMPILER, "'nmake' '-?'"):
        if not is_binding:
            fix, compiler = "Install one, and run CMake again.", system_install("compiler", case.target)
            return case.finding("Building llama.cpp needs a C++ compiler.", fix, compiler)
        return case.finding(
            "llama-cpp-python is compiled as it installs, and there is no C++ compiler.",
            f"Install one, open a new terminal and install again. {_NO_BUILD}",
            [*system_install("compiler", case.target), *_rebuild(case)],
            culprits=[_BINDING],
        )
    if case.clue.says("or one of its dependencies"):
        fix = (
            "A CUDA build needs its toolkit's DLLs: set CUDA_PATH to that toolkit, and install the Visual "
            "C++ runtime. Or build it again, for the CPU:"
        )
        return case.finding("Windows cannot load llama.dll.", fix, _rebuild(case), culprits=[_BINDING])
    if not is_binding:
        fix = (
            "Take the program's newest ready-made build for your card (CUDA, ROCm, Vulkan or Metal), with "
            "all of its libraries. Or update its source, delete the build folder (or `make clean`), and "
            "build it with a current compiler and CMake; for a GPU, with its toolkit and -DGGML_CUDA=ON or "
            "-DGGML_VULKAN=ON."
        )
        return case.finding(fix=fix)
    host = seen_host(case)
    if host and host.usable_gpus("nvidia"):
        fix = f"Build it again for CUDA, which needs the CUDA toolkit. {_NO_BUILD}"
        return case.finding(
            fix=fix, commands=[case.set("CMAKE_ARGS", "-DGGML_CUDA=on"), *_rebuild(case)], culprits=[_BINDING]
        )
    return case.finding(
        commands=_rebuild(case) if case.log.has(_BINDING, "llama_cpp") else [], culprits=[_BINDING]
    )


def _too_old(case: Case) -> Finding:
    if case.fact("vague"):
        fix = (
            "Check that the file is a GGUF and has the size that its page gives. If so, upgrade the program "
            "that loads it: upgrade Ollama, llama.cpp or llama-cpp-python. If it loaded before an upgrade, "
            "go back to the previous version."
        )
        return case.finding(
            "llama.cpp cannot read the file: it is newer than this llama.cpp, or damaged.", fix
        )
    name = case.fact("name")
    summary = (
        "This llama.cpp does not know the model's "
        f"{'tokenizer' if case.clue.says('tokenizer') else 'architecture'}, {name}."
    )
    said = summary if name else None
    if case.clue.says("models based on", "error: unsupported architecture") or case.log.has("ollama create"):
        fix = (
            "Upgrade Ollama. If it still refuses, convert the model to GGUF with llama.cpp's "
            "convert_hf_to_gguf.py, which knows more architectures, and name that file in the Modelfile."
        )
        return case.finding(
            "Ollama cannot import this architecture, or has imported it wrongly.", fix, culprits=["ollama"]
        )
    if case.log.has("ollama"):
        fix = (
            "Upgrade Ollama from https://ollama.com/download (in Docker, `docker pull ollama/ollama`), and "
            "restart its server."
        )
        if case.clue.says("tensor"):
            fix += " If you made the file yourself, update what exported it, and export it again."
            said = "The file's tensors are not those that this Ollama expects."
        return case.finding(said, fix, culprits=["ollama"])
    if case.log.has("llama_cpp", _BINDING):
        fix = (
            "Upgrade llama-cpp-python, with the CMAKE_ARGS of your first install. It lags llama.cpp by "
            "weeks: for a very new model, build it from a clone whose vendor/llama.cpp is current."
        )
        return case.finding(said, fix, _rebuild(case), culprits=[_BINDING])
    from doctor.problems.steps import Trouble

    program = Trouble(case).program
    fix = (
        f"Update {program}. If it has several runtimes, choose the newest. If it is current, download the "
        "GGUF again; a new model may not be supported yet. If the file loaded before an update, go back."
    )
    return case.finding(said, fix if program else None)


PROBLEMS = [
    Problem(
        "llama-cpp-build",
        "llama.cpp could not be built, or its library does not load.",
        "llama-cpp-python is compiled when it is installed, for the backend that CMAKE_ARGS names. The "
        "build needs a C++ compiler, and a GPU build needs that GPU's toolkit, whose libraries it loads "
        "again at run time.",
        "Build it again without the cache, with a current compiler and CMake in place; for a GPU, with "
        f"its toolkit and CMAKE_ARGS=-DGGML_CUDA=on. {_NO_BUILD}",
        [
            Wording(*NO_CMAKE_COMPILER, beside=[*LLAMA_CPP, "scikit-build-core"], weight=Weight.CAUSE),
            Wording(
                "Shared library with base name '{llama|llava|ggml|mtmd}' not found",
                "Could not find module '...{llama|ggml}.dll",
                "LLAMA_{CUBLAS|CUDA|METAL|HIPBLAS} is {deprecated and will be |}removed",
                "The Makefile build is deprecated",
                "Build system changed: The Makefile build has been replaced by CMake",
                "undefined symbol: {llama|ggml}_",
                "function '{llama|ggml}_{suffix}' not found",
                "ggml_metal_init: error",
                "no backends are loaded",
                "llama-cpp-python was built without GGML CUDA support",
                "no CPU backend found",
                "ggml_metal{suffix}: error compiling source",
                "kernel not found in any metal library",
            ),
            Wording(
                "Failed to load shared library ...{llama|llava|ggml}",
                "Failed {building wheel for|to build} llama{-|_}cpp{-|_}python",
                "Building wheel for llama{-|_}cpp{-|_}python ...{did not run successfully|error}",
                "Could not build wheels for llama",
                "projects (llama-cpp-python",
                "Could not import llama-cpp-python library",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "CMake {configuration|build} failed",
                "An error occurred while {building|configuring} with CMake",
                "CMake Error at",
                "ninja: build stopped",
                "undefined reference to",
                "make{[1]|[2]|}: *** [",
                "error MSB",
                beside=LLAMA_CPP,
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "exception: access violation reading", weight=Weight.SYMPTOM, beside=["llama_backend_init"]
            ),
            Wording(
                "not compiled with GPU offload support",
                "no usable GPU found, --gpu-layers option will be ignored",
                "llama.cpp was compiled without {support for |}GPU",
                weight=Weight.WARNING,
            ),
            hint(
                "llama.cpp/",
                "ggml{-cuda|-metal|-cpu|-quants|}.{c|m|h}",
                complaint=("error:", "error c", "failed:"),
                unless=["CUDA error", "GGML_ASSERT", "gguf-py"],
            ),
            raised_in("llama_cpp/_ctypes_extensions", "llama_cpp/llama_cpp.py"),
            hint(
                "llama{-|_}cpp{-|_}python",
                "libllama",
                "llama.dll",
                "libggml",
                "GGML_{CUDA|METAL|HIP|VULKAN}",
                "LLAMA_CUBLAS",
                complaint=FAILED,
                unless=["GGML_ASSERT", "CUDA error"],
            ),
        ],
        _build,
    ),
    Problem(
        "llama-cpp-too-old",
        "The model is newer than this llama.cpp or Ollama.",
        "Each architecture, tokenizer and quantisation type needs code in llama.cpp. Ollama, LM Studio and "
        "llama-cpp-python each carry their own copy of it, which only their own upgrade replaces.",
        "Upgrade the program that loads the model: upgrade Ollama, upgrade llama.cpp (git pull, and build it "
        "again), or upgrade llama-cpp-python. If it is current, download a current GGUF again. A model that "
        "is days old may not be supported yet.",
        [
            Wording(
                "unknown model architecture: '{name}",
                "unknown pre-tokenizer type: '{name}",
                "error loading model: unknown architecture",
                "unrecognized tensor type",
                "has invalid ggml type",
                "invalid tensor type",
                "wrong number of tensors; expected",
                "error loading model: ...{tensor '|missing tensor}",
                "key not found in model",
                "check_tensor_dims: tensor '{path}' {not found|has wrong shape}",
                "unknown projector type",
                "not a multiple of block size (0)",
                "info->type < GGML_TYPE_COUNT",
                "unknown {tokenizer|rope scaling type}: '",
                "error loading model hyperparameters",
                "error loading model: invalid n_rot",
                "this model uses a weight format that is no longer supported",
                "is not supported by your version of Ollama",
                "may be incompatible with your version of Ollama",
                "requires a newer version of Ollama",
                "pull model manifest: 412",
                "Error: unsupported architecture",
                "unsupported model architecture",
                "Models based on '{name}' are not yet supported",
                "this GGUF file is version ... but this software only supports",
                "unknown (magic, version) combination: 46554747",
                "ERROR:hf-to-gguf:Model {name} is not supported",
                "BPE pre-tokenizer was not recognized",
            ),
            Wording(
                "architecture '{name}' {is |}not supported",
                "unsupported model arch",
                "cannot find tokenizer merges in model file",
                "unsupported GGUF version",
                "unknown quantization type",
                "Unsupported quant type",
                weight=Weight.SYMPTOM,
                beside=["llama", "gguf", "ggml"],
            ),
            Wording("NotImplementedError: Architecture '{name}' not supported", weight=Weight.SYMPTOM),
            Wording(
                "error loading model:",
                "llama_model_load: error",
                "Failed to load model from file",
                "llama_{load_model_from_file|model_load_from_file_impl}: failed",
                weight=Weight.HINT,
                beside=["llama", "gguf", "ggml"],
                vague="yes",
            ),
            Wording("Error: unable to load model:", weight=Weight.HINT, vague="yes"),
            hint(
                "version of {Ollama|llama.cpp}",
                "{upgrade|update} {Ollama|llama.cpp|llama-cpp-python}",
                complaint=("",),
            ),
        ],
        _too_old,
    ),
    Problem(
        "runner-missing",
        "Neither Ollama nor llama.cpp is installed, and neither could be.",
        "A GGUF file needs one of them.",
        "Install Ollama or llama.cpp, and run the command again.",
    ),
    Problem(
        "runner-on-cpu",
        "The GGUF runner answered on the CPU, although the machine has a usable GPU.",
        "It was built without that GPU's backend, or could not load it.",
        "Install the runner's build for your GPU.",
    ),
    Problem(
        "slow-runner",
        "This build of the GGUF runner does not use the processor's vector instructions.",
        "It works, several times slower than it could.",
        "Use a build for this processor, or Ollama, which picks one as it starts.",
    ),
]
