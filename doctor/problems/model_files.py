"""Model files that are damaged, of an unknown kind or format, or would run code as they load."""

from __future__ import annotations

import re

from doctor.facts.finding import Finding
from doctor.problems.case import Case, Clue
from doctor.problems.problem import FAILED, Problem, Weight, Wording, hint, raised_in
from doctor.problems.stack import keeping_torch

LFS_POINTER = (
    "load key, 'v'",
    "Unsupported operand 118",
    "git-lfs",
    "magic characters{:|} 'vers",
    "73726576",
)
_REMOTE_TOKENIZERS = (
    "chatglm",
    "qwentok",
    "baichuan",
    "internlm",
    "yitok",
    "moss",
    "tiktoken",
    "codegen25",
    "xgen",
)
TOKENIZER_UNKNOWN = "Tokenizer class {name} does not exist or is not currently imported"


def _corrupt(case: Case) -> Finding:
    if case.clue.says("match the hashes", "wheel "):
        return case.finding(
            "A downloaded package is not the file that was expected.",
            "Clear the installer's cache and try once more. If it happens again, the index serves "
            "another file than the expected one: find out why, and do not remove the hash.",
            [case.command(case.python, "-m", "pip", "cache", "purge")],
        )
    if case.log.has(*LFS_POINTER):
        fix = "In the cloned folder, fetch the real files. `weights_only=False` cannot help."
        return case.finding(
            "The file is a Git LFS pointer, not the weights.", fix, ["git lfs install", "git lfs pull"]
        )
    if case.clue.says("modelproto", "model_proto") and case.log.has("llama{-|_| |}3"):
        fix = "Use the model's Hugging Face copy, with AutoTokenizer or llama.cpp's convert_hf_to_gguf.py."
        return case.finding("Llama 3's tokenizer is not the SentencePiece file that this code reads.", fix)
    if case.log.has("digest mismatch", "ollama"):
        return case.finding(fix="Remove the model with `ollama rm NAME`, and pull it again.")
    if case.clue.says("too large", "toolarge"):
        summary = (
            "The file does not start as safetensors do: it is a Git LFS pointer, a web page or "
            "another format."
        )
        return case.finding(summary)
    again = "model = AutoModelForCausalLM.from_pretrained(name, force_download=True)  # once"
    return case.finding(code=[again] if case.log.has("from_pretrained") else [], culprits=[case.path()])


def _wrong_format(case: Case) -> Finding:
    if case.log.has("ggml", "llama_model_load", "gguf_init", "llama.cpp", "ollama", "invalid file magic"):
        fix = (
            "llama.cpp and Ollama read current GGUF files. Download a recent GGUF copy of the model, with "
            "all its parts, and give the path of that file. Safetensors, an adapter's too, must be converted "
            "to GGUF first."
        )
        return case.finding(fix=fix)
    if case.clue.says("gguf model with architecture"):
        fix = "Upgrade transformers, or run the file with Ollama or llama.cpp, which know more architectures."
        return case.finding("This transformers cannot read a GGUF of this architecture.", fix)
    if case.log.has("gguf"):
        return case.finding(
            "A GGUF model was opened as a transformers checkpoint.",
            "Run it with Ollama or llama.cpp, or name the file, which transformers then expands to full "
            "size in memory.",
            [keeping_torch(case, "gguf", "accelerate")],
            ['model = AutoModelForCausalLM.from_pretrained(folder, gguf_file="FILE.gguf")'],
        )
    return case.finding()


def is_remote_tokenizer(clue: Clue) -> bool:
    return clue.facts["name"].lower().startswith(_REMOTE_TOKENIZERS)


def _weights_only(case: Case) -> Finding:
    name = case.fact("name")
    if (
        name
        and re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", name, re.ASCII)
        and not name.startswith(_DANGEROUS)
    ):
        fix = (
            "Use a safetensors copy if there is one. Otherwise, if you trust the file and know the "
            "class, import it and allow just that one. The load may then name another. For a file that "
            "you trust wholly, `weights_only=False` loads it as torch<2.6 did; where a library makes "
            "the call, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 does."
        )
        summary = f"The checkpoint holds a pickled {name}, which torch does not load unasked."
        return case.finding(summary, fix, code=[f"torch.serialization.add_safe_globals([{name}])"])
    if case.clue.says("torchscript"):
        fix = "It is a program, not weights. If you trust it, load it as one."
        return case.finding("The file is a TorchScript archive.", fix, code=["model = torch.jit.load(path)"])
    return case.finding()


# A pickle that names these runs commands: no advice may allow them.
_DANGEROUS = (
    "os.",
    "posix.",
    "nt.",
    "sys.",
    "subprocess.",
    "builtins.",
    "__builtin__.",
    "runpy.",
    "socket.",
    "shutil.",
)


PROBLEMS = [
    Problem(
        "corrupt-download",
        "A downloaded file is damaged or incomplete.",
        "A download stopped early, or what was saved is a web page or the small pointer that git leaves "
        "when Git LFS is not installed. The file's size shows which.",
        "Compare the file's size with the one on the model's page, delete it and download it again "
        "(`force_download=True`). In a git clone, run `git lfs pull`.",
        [
            Wording(
                "Error while deserializing header",
                "SafetensorError: {MetadataIncompleteBuffer|HeaderTooLarge|HeaderTooSmall|InvalidHeader}",
                "MetadataIncompleteBuffer",
                "The safetensors file is {corrupt|incomplete}",
                "PytorchStreamReader failed {reading|locating}",
                "failed finding central directory",
                'Expected hasRecord("version") to be true',
                "invalid load key, '",
                "Unsupported operand {118|60|10|0}{$}",
                "Unsupported operand {118|60} ",
                "pickle data was truncated",
                "unexpected EOF, expected {count} more bytes",
                "Invalid magic number; corrupt file",
                "storage has wrong {byte |}size",
                "You seem to have cloned a repository without having git-lfs installed",
                "data is not within the file bounds",
                "model is corrupted or incomplete",
                "corrupted model: {count} tensors expected",
                "error loading model: tensor '{name}' has invalid data",
                "found tensors with invalid data",
                "incomplete metadata, file not fully covered",
                "GGUF tensor {name} extends past the end of",
                "truncated GGUF header",
                "unexpectedly reached end of file",
                "invalid magic characters{:|} '{vers|<!DO|<htm|Entr}",
                "invalid magic number {73726576|4f44213c|00000000}",
                "gguf_init_from_{suffix}: failed to read {magic|header|tensor data|key-value}",
                "Consistency check failed: file should be of size",
                "digest mismatch, file must be downloaded again",
                "expected OID {symbol}, got",
                "SHA256 checksum does not {not |}match",
                "model_proto->ParseFromArray",
                "could not parse ModelProto",
                "INVALID_PROTOBUF",
                "Model is incomplete: failed to read",
                "THESE PACKAGES DO NOT MATCH THE HASHES",
                "Wheel '{name}' located at ... is invalid",
                "The safetensors header is too large",
                "tensor {name} data is not within",
                "Error: unexpected EOF",
                "File model.bin is incomplete",
                "Unable to load vocabulary from file",
                "The state dictionary of the model you are trying to load is corrupted",
                "which is required according to the checkpoint index",
                "invalid magic characters{:|} ''{$}",
                "invalid magic characters{:|} '????",
                weight=Weight.CAUSE,
            ),
            Wording(
                "Unable to load weights from {pytorch |}checkpoint file",
                "It looks like the config file at '{path}' is not a valid JSON file",
                "Exception: {expected value|EOF while parsing a value} at line 1 column",
                "EOF while parsing a",
                "does not appear to have a file named {model|pytorch_model}-0000",
                "No such file or directory: ...{model|pytorch_model}-000",
            ),
            Wording(
                "EOFError: Ran out of input",
                "JSONDecodeError: {Expecting|Unterminated}",
                "File is not a zip file",
                "UnpicklingError: could not find MARK",
                when=lambda clue: any(
                    part in frame.path
                    for frame in clue.frames
                    for part in ("/serialization.py", "transformers/")
                ),
            ),
            Wording("IncompleteRead(", weight=Weight.SYMPTOM, beside=["huggingface"]),
            Wording("IncompleteRead({count} bytes read", weight=Weight.SYMPTOM),
            Wording(
                "Protobuf parsing failed",
                "Error parsing message with type",
                "failed to read {magic|tensor info|key-value pairs}",
                "tensor info ... exceeds",
                "is not a zip file",
                "Compressed file ended before the end-of-stream",
                "invalid stored block lengths",
                "truncated file: eof",
                "file signature not found",
                "Unsupported model binary version ... 1936876918",
                weight=Weight.SYMPTOM,
                beside=["model", "checkpoint", "gguf", "onnx", "download"],
            ),
            Wording(
                "JSONDecodeError: {Expecting|Unterminated}",
                weight=Weight.SYMPTOM,
                beside=["tokenizer_config.json", "tokenizer.json", "from_pretrained", "index.json"],
            ),
            Wording(
                "Invalid model file",
                "model file is invalid",
                "tensor '{name}' is missing from model",
                weight=Weight.HINT,
            ),
            hint(
                "checksum",
                "md5",
                "sha256",
                "digest",
                complaint=("mismatch", "not match", "failed"),
                unless=["/blobs/sha256"],
            ),
            hint(
                "{is|be|are|probably|possibly|likely|seems|or} corrupt",
                "corrupt{ed|} {model|file|checkpoint|download}",
                "truncated",
                complaint=("model", "checkpoint", "safetensors", "gguf", "download"),
                unless=["truncation", "truncated to", "would be corrupted", "Soundfile"],
            ),
            raised_in("/safetensors/", errors="Safetensor"),
            raised_in(
                "torch/serialization",
                "/gguf/gguf_reader",
                errors="{Unpickling|EOF|Runtime|Key|UnicodeDecode}",
                unless=["in save{$}"],
            ),
            hint(
                "end of file",
                "unexpected EOF",
                "premature end",
                "file size",
                "file is too {small|short}",
                "incomplete",
                "BadZipFile",
                complaint=("model", "checkpoint", "tensor", "gguf", "download", "weights"),
                unless=["Configuring incomplete"],
            ),
            hint(
                "PytorchStreamReader",
                "safetensors header",
                "header too large",
                "invalid header",
                "bad header",
                "git-lfs",
                "Git LFS",
                "Bad CRC-32",
                complaint=FAILED,
            ),
        ],
        _corrupt,
        ("weights-only-load",),
    ),
    Problem(
        "wrong-format-for-runtime",
        "The model is in a format that this program does not read.",
        "transformers reads a folder with config.json and safetensors; llama.cpp and Ollama read GGUF. A "
        "repository may instead hold only an adapter, a publisher's own format, or a GGML file from "
        "before GGUF.",
        "Check that the path is right and the download whole. Get the copy of the model that is made for "
        "this program; a folder with only an adapter needs peft. If the model is new, upgrade the program. "
        "Some load only with their own library, which their page names. `llmdoctor model NAME` says what "
        "a checkpoint is and what can run it.",
        [
            Wording(
                "Unrecognized model in {path}. Should have a `model_type` key",
                "Should have a `model_type` key in its config.json",
                "Error no file named {pytorch_model|model|diffusion_pytorch_model}.{bin|safetensors}",
                "does not appear to have a file named {pytorch_model|model}.{bin|safetensors}",
                "config file at '...{.gguf|.bin|.safetensors|.pth|.pt|.ckpt}' is not a valid JSON file",
                "{gguf|ggml}{suffix} does not appear to have a file named",
                "Can't load tokenizer for '...-GG{UF|ML}",
                "invalid magic {characters|number}",
                "unknown (magic, version) combination",
                "invalid model file ...{bad magic|too old|unsupported format version}",
                "is this really a GGML file",
                "GGUFv1 is no longer supported",
                "this format is no longer supported",
                "invalid file magic",
                "GGUF magic invalid",
                "TYPE_Q4_0_{4_4|4_8|8_8} REMOVED",
                "unknown data type: {I32|U8|U32|I8|F8}",
                "unsupported content type: ",
                "Repository is not GGUF or is not compatible with llama.cpp",
                "contains sharded GGUF",
                "illegal split file",
                "CLIP cannot be used as main model",
                "unknown model architecture: '{clip|flux|sd1|sdxl|sd3|wan|}'{$}",
                "Cannot find any model weights with",
                "No safetensors found in",
                "Could not find model in ",
                "Cannot find the config file for {awq|gptq}",
                "Unable to open file 'model.bin' in model",
                "Can not map tensor '...{qweight|g_idx|weight_scale}",
                "The safetensors archive passed at ... does not contain the valid metadata",
                "Incompatible safetensors file. File metadata is not",
                "The model's quantization config from the arguments has no `quant_method`",
                "GGUF model with architecture ... is not supported yet",
                "Could not detect model type of",
                "unsupported model format",
                "parameters not in model",
                "does not appear to have a file named {path} and thus cannot be loaded",
                "is not a valid GGUF",
                "not a GGUF file",
                "unsupported file type",
                "Could not find the quantized model in .pt or .safetensors format",
                "Could not find a model in {path} with a name in",
                "Could not find any ONNX model file",
                "Could not find 'model.safetensors' or 'pytorch_model.bin' in",
                "RuntimeError: Unknown gguf model_type",
                "Can't get gguf config for",
                "Unexpected tensor name:",
                "unknown model format",
                "{bad|wrong} magic",
                weight=Weight.CAUSE,
                unless=[
                    *LFS_POINTER,
                    "characters{:|} '{<!DO|<htm|Entr}",
                    "combination: 46554747",
                    "magic characters{:|} ''{$}",
                ],
            ),
            Wording(
                "Unsupported model binary version",
                "Unsupported file format",
                "Could not find any .{gguf|safetensors|bin} file",
                "No .gguf models found",
                "does not contain a GGUF",
                "config.json not found ... gguf",
                "Missing key: model.{suffix}qweight",
                "Could not find ... q_weight",
                "neither 'from' or 'files' was specified",
                "No LM Runtime found for model format",
                "only GGUF ... supported",
                "Unrecognized model in {path}",
                "convert to new format to avoid this",
                weight=Weight.SYMPTOM,
            ),
            Wording("{^}UnicodeDecodeError: ", beside=["in _dict_from_json_file"]),
            Wording("Failed to create LLM", "read error: Is a directory", weight=Weight.HINT),
            Wording(
                "IndexError: list index out of range",
                beside=["glob('*.{gguf|safetensors|bin}", "glob('*ggml"],
                weight=Weight.HINT,
            ),
            hint(
                "GGUF",
                "GGML ",
                complaint=("not support", "nt support", "unsupported", "not a valid", "only support"),
                unless=["-GGUF' is not a valid"],
            ),
            hint(
                "file format",
                "model format",
                "magic number",
                "ggjt",
                "ggmlv3",
                complaint=FAILED,
                unless=["Soundfile", "audio", "image", "data file"],
            ),
            hint(
                "GGUF",
                "GGML ",
                complaint=(
                    "outdated",
                    "deprecated",
                    "old format",
                    "no longer sup",
                    "reconvert",
                    "regenerate",
                ),
            ),
        ],
        _wrong_format,
    ),
    Problem(
        "weights-only-load",
        "The checkpoint is a pickle that holds more than weights, and torch refuses it.",
        "Loading a pickle can run any code, so `torch.load` now accepts only tensors and plain values "
        "by default. A damaged file or a Git LFS pointer gives the same message.",
        "Check the file's size, and use a safetensors copy if there is one. Otherwise allow the named "
        "classes with `torch.serialization.add_safe_globals`. Only a file that you made yourself is safe "
        "with `weights_only=False`.",
        [
            Wording(
                "Unsupported global: GLOBAL {name} was not an allowed global",
                "Weights only load failed",
                "WeightsUnpickler error",
                "Cannot use ``weights_only=True`` with",
                "we changed the default value of the `weights_only` argument",
                "Trying to load unsupported GLOBAL",
            ),
            Wording(
                "Re-running `torch.load` with `weights_only` set to `False`",
                "types accepted by default with weights_only",
                weight=Weight.SYMPTOM,
            ),
            hint(
                "add_safe_globals",
                "weights_only=",
                complaint=("error", "failed", "not an allowed"),
                unless=["FutureWarning"],
            ),
            hint("weights_only", complaint=FAILED, unless=["FutureWarning", "keyword argument"]),
        ],
        _weights_only,
    ),
    Problem(
        "remote-code-required",
        "The model comes with Python code of its own, which may not run without your consent.",
        "That code runs with all your rights. Many such models have since been built into transformers, "
        "and then need no such consent.",
        "First try a current transformers. If it still asks, read the repository's .py files, and "
        "only then pass `trust_remote_code=True` with a pinned `revision`, to the model and the tokenizer "
        "both (vLLM: `--trust-remote-code`).",
        [
            Wording(
                "requires you to execute {the|custom code}",
                "Please pass the argument `trust_remote_code=True`",
                "set the option `trust_remote_code=True`",
                "Do you wish to run the custom code?",
                "You can avoid this prompt in future by passing the argument `trust_remote_code=True`",
                unless=["[y/N] y{$}"],
            ),
            Wording("module 'signal' has no attribute 'SIGALRM'", beside=["trust_remote_code"]),
            Wording(TOKENIZER_UNKNOWN, when=is_remote_tokenizer),
            Wording("contains custom code", "Pass trust_remote_code=True {to allow|if you trust}"),
            Wording("consider setting `trust_remote_code=True`", weight=Weight.SYMPTOM),
            hint(
                "trust_remote_code",
                "trust-remote-code",
                complaint=("error", "please", "require", "must"),
                unless=["args: Namespace", "has no effect", "not supported anymore", "unexpected keyword"],
            ),
            hint("custom code", "remote code", complaint=FAILED),
        ],
    ),
    Problem(
        "model-type-unknown",
        "No release of transformers knows this model's type, or of llama.cpp this GGUF's architecture.",
        "The model brings no code of its own for it either, so it is made for another program or is very "
        "new.",
        "Follow the model's own page, or look for a copy in another format.",
    ),
    Problem(
        "model-not-sized",
        "The model's size cannot be worked out from its configuration.",
        "llmdoctor gives no figure where it would have to guess the architecture.",
        "Go by the size of the weight files, which is the least memory that the model needs.",
    ),
    Problem(
        "context-too-long",
        "The context is longer than the model was trained for.",
        "Past that length, answers get worse or the model fails.",
        "Use a shorter context.",
    ),
    Problem(
        "no-route",
        "llmdoctor can set up no way to run this model here.",
        "No format of it both fits in memory and has a runtime for this machine.",
        "Choose a smaller or more strongly quantised copy. `llmdoctor model NAME` gives the sizes.",
    ),
]
