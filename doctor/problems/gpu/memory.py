"""The GPU's memory."""

from __future__ import annotations

import re

from doctor.facts.finding import Finding
from doctor.problems.case import Case
from doctor.problems.gpu.route import (
    seen_host,
)
from doctor.problems.problem import (
    Problem,
    Weight,
    Wording,
    hint,
)

_GGML = ("ggml", "llama_model_load", "ollama", "llama runner")
_TRAINING = ("backward", "training_step", "optimizer.step", "trainer.train", "LoRA training", "fine-tuning")
_LOADING = ("from_pretrained", "_load_state_dict", "load_weights", "in _apply", "are dispatched on the CPU")
_UNITS = {"k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10}


def _gib(size: str | None) -> float:
    match = re.fullmatch(r"([\d.]+) ?(\w)\w*", (size or "").lower())
    return float(match[1]) * _UNITS.get(match[2], 2**-30) if match else 0


def _gpu_memory(case: Case) -> Finding:
    log, host = case.log, seen_host(case)
    asked = log.fact("size", "Tried to allocate {size}", "allocating {size} on device")
    total = log.fact(
        "size", "has a total capac{ity|ty} of {size}", "{size} total capacity", "max allowed: {size}"
    )
    if not total and host and (sizes := [gpu.vram_gb for gpu in host.gpus if gpu.vram_gb]):
        total = f"{max(sizes):g} GiB"
    summary = (
        f"The GPU's memory{f' ({total})' if total else ''} ran "
        f"out{f' at a request for {asked}' if asked else ''}."
    )
    free = _gib(log.fact("size", "of which {size} is free", "already allocated; {size} free"))
    used = _gib(log.fact("size", "{size} is allocated by PyTorch", "{size} already allocated"))
    spare = _gib(log.fact("size", "{size} is reserved by PyTorch but unallocated"))
    reserved = _gib(log.fact("size", "{size} reserved in total")) or used + spare
    others = _gib(total) - free - reserved
    if reserved and free and others > max(2, _gib(total) / 4) and others + free > _gib(asked):
        fix = "Stop the other programs on the card, such as an earlier run or notebook. This lists them:"
        return case.finding(f"{summary} Other programs hold about {others:.0f} GiB.", fix, ["nvidia-smi"])
    if asked and reserved - used > max(_gib(asked), _gib(total) / 10) and case.system != "windows":
        fix = "Have torch reuse that memory. If it still runs out, shorten the batch or the context."
        summary += f" torch holds {reserved - used:.1f} GiB in pieces too small to use."
        return case.finding(summary, fix, [case.set("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")])
    less, code = _using_less(case, one_request=_gib(asked) > _gib(total) / 2 > 0)
    return case.finding(summary, less, code=code)


def _using_less(case: Case, *, one_request: bool) -> tuple[str | None, list[str]]:
    """What takes the memory depends on what the program was doing."""
    log = case.log
    if log.has(*_GGML):
        return (
            "Put fewer layers on the GPU (`-ngl`; in Ollama, num_gpu), shorten the context (`-c`; num_ctx), "
            "or use a smaller file."
        ), []
    if case.clue.says("desired gpu memory utilization"):
        return "Stop the other programs on the card, or lower `--gpu-memory-utilization`.", []
    if log.has("sglang/"):
        return "Lower `--mem-fraction-static`, `--context-length` or `--chunked-prefill-size`.", []
    if log.has("vllm") and log.has("load_weights", "create_weights", "load_model"):
        return (
            "The weights do not fit. Use a quantised copy or a smaller model, or spread it over more cards "
            "with `--tensor-parallel-size`. `llmdoctor model NAME` says what fits."
        ), []
    if log.has("vllm"):
        return (
            "Lower `--max-model-len`, `--max-num-seqs` or `--gpu-memory-utilization`, or add "
            "`--enforce-eager`."
        ), []
    if log.has(*_TRAINING) or re.search(r"\btrain|fine-?tuning", log.account.words):
        return (
            "Train on smaller batches and shorter texts, with gradient checkpointing. If one example is too "
            "much, train a LoRA on a 4-bit model."
        ), ["args = TrainingArguments(..., per_device_train_batch_size=1, gradient_checkpointing=True)"]
    if log.has(*_LOADING):
        return (
            "The weights do not fit. Load them in 16 bits or in 4 (load_in_4bit), or use a smaller model. "
            "`llmdoctor model NAME` says what fits."
        ), ['model = AutoModelForCausalLM.from_pretrained(name, torch_dtype="auto", device_map="auto")']
    if one_request:
        return "One step asks for most of the card: shorten the input, the image or the batch.", []
    return None, []


def _kv_cache(case: Case) -> Finding:
    limit = case.log.fact(
        "limit", "can be stored in KV cache ({limit}", "estimated maximum model length is {limit}"
    )
    if limit:
        fix = f"Start vLLM with `--max-model-len {limit}` or less, or raise `--gpu-memory-utilization`."
        return case.finding(f"After the weights, memory holds a context of only {limit} tokens.", fix)
    if case.log.has(*_GGML):
        return case.finding(
            fix="Shorten the context: `-c 4096` in llama.cpp, `n_ctx=4096` in llama-cpp-python, "
            "num_ctx in Ollama."
        )
    return case.finding()


PROBLEMS = [
    Problem(
        "gpu-out-of-memory",
        "The GPU's memory ran out.",
        "The weights, the cache for the context and the batch must fit together, beside whatever else "
        "uses the card. Emptying torch's cache frees nothing that is in use.",
        "Stop other programs on the card, shorten the context (max_length, --max-model-len), lower the "
        "batch size, or use a smaller or quantised model. `llmdoctor model NAME` says what fits.",
        [
            Wording(
                "{CUDA|HIP|XPU|MPS backend|GPU} out of memory",
                "{CUDA|HIP|ROCm} error{:| 2:}{ :|} out of memory",
                "CUDA error 2 at ... out of memory",
                "CUDA failed with error out of memory",
                "cuda runtime error (2) : out of memory",
                "{cuda|hip}Malloc{Host|} failed",
                "torch.{cuda.|}OutOfMemoryError",
                "OutOfMemoryError: Allocation on device",
                "Allocation on device 0 would exceed allowed memory",
                "CUBLAS_STATUS_ALLOC_FAILED",
                "CUDNN_STATUS_ALLOC_FAILED",
                "CUDA_ERROR_OUT_OF_MEMORY",
                "{cuda|hip}Error{MemoryAllocation|OutOfMemory}",
                "Cuda failure {2 |}'out of memory'",
                "[CUDA]: out of memory",
                "unable to allocate {CUDA|ROCm|Vulkan|Metal|SYCL}",
                "failed to allocate {CUDA|ROCm|Vulkan|Metal|SYCL}",
                "ErrorOutOfDeviceMemory",
                "kIOGPUCommandBufferCallbackErrorOutOfMemory",
                "greater than the maximum allowed buffer size",
                "Invalid buffer size: {size}",
                "Some modules are dispatched on the CPU or the disk",
                "is less than desired GPU memory utilization",
                "Insufficient VRAM {for|in split for} model",
                "not enough GPU video memory available",
                "OOM when allocating tensor ... device:GPU",
                "RESOURCE_EXHAUSTED: Out of memory",
                "ERROR_OUT_OF_DEVICE_MEMORY",
                "unable to allocate backend buffer",
                "unable to load full model on GPU",
                "Not enough memory, use lower resolution",
                "Could not allocate tensor with {count} bytes",
                "[METAL] Command buffer execution failed: Insufficient Memory",
                "{cuda|hip}Malloc ... out of memory",
                "ggml_vulkan: Device memory allocation of size",
                "failed to allocate compute {pp |tg |}buffers",
                "CUSOLVER_STATUS_ALLOC_FAILED",
                "Your GPU ran out of memory",
                "No or negligible GPU memory available",
                "on startup is less than the engine's budget",
                "exceed the desired GPU memory utilization",
                "is higher than the total available device memory",
            ),
            Wording(
                "Error 2: out of memory",
                "If reserved {memory is|but unallocated}",
                "GiB total capacity;",
                "has a total capac{ity|ty} of",
                "error == cudaSuccess (2 vs. 0)",
                "Allocation on device{$}",
                "Allocation on device {0|This error}",
                "ran out of memory on your GPU",
                "Out of memory error on GPU",
                "Out of memory allocating {count}",
                "CUDA_ERROR_OUT_OF",
                "Failed to allocate memory for requested buffer",
                "out of memory on device",
                "cudaMalloc{suffix} ...{fail|error}",
                "metal::malloc",
                "ggml_{backend_|}metal{suffix}: {error: |}failed to allocate ...buffer",
                weight=Weight.SYMPTOM,
            ),
            Wording("out of memory", weight=Weight.HINT, beside=["CUDA", "GPU", "ROCm"]),
            Wording(
                "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
                "OutOfMemory",
                "CUDA OOM",
                "GPU OOM",
                weight=Weight.HINT,
            ),
            hint(
                "GPU memory",
                "VRAM",
                "video memory",
                "device memory",
                "CUDA memory",
                complaint=("not enough", "sufficient", "out of", "exceed", "too large", "not fit"),
            ),
        ],
        _gpu_memory,
    ),
    Problem(
        "kv-cache-too-large",
        "The weights fit, but the cache for the whole context does not.",
        "Servers reserve the key-value cache for the longest context when they start. A model's default "
        "context can need more memory than its weights.",
        "Shorten the context: `--max-model-len` in vLLM (or raise `--gpu-memory-utilization`), `-c` in "
        "llama.cpp, num_ctx in Ollama. "
        "`llmdoctor model NAME --context N` gives the cache's size.",
        [
            Wording(
                "is larger than the maximum number of tokens that can be stored in KV cache",
                "larger than the available KV cache memory",
                "No available memory for the cache blocks",
                "leave no GPU memory for the KV cache",
                "Cannot auto-fit max_model_len: not enough GPU memory",
                "is less than requested memory for kv",
                "failed to allocate memory for kv cache",
                "failed to allocate buffer for {kv|rs} cache",
                "llama_kv_cache_init() failed for self-attention cache",
                "Not enough memory. Please try to increase --mem-fraction-static",
                "Not enough memory to handle ... prefill tokens",
                "Insufficient {GPU |}memory for {the |}KV cache",
                weight=Weight.CAUSE,
            ),
            Wording(
                "Available KV cache memory: -",
                "Try increasing `gpu_memory_utilization`",
                "failed to initialize {self-attention|kv} cache",
                "max_total_num_tokens is {0|negative|too small}",
                "KV cache ... exceeds available",
                "Insufficient VRAM ... and cache",
                "You need to decrease `--max-batch-{prefill|total}-tokens`",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Failed to create llama_context", "failed to create context with model", weight=Weight.HINT
            ),
            Wording("Failed to create {the |new |}context", weight=Weight.HINT, beside=["llama"]),
            hint(
                "KV{ |-|_}cache",
                complaint=(
                    "not enough",
                    "insufficient",
                    "exceed",
                    "too large",
                    "too small",
                    "failed to allocate",
                    "larger than",
                    "not fit",
                    "cannot hold",
                ),
            ),
        ],
        _kv_cache,
    ),
]
