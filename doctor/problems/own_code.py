"""Faults of the program or its input, which no install can mend."""

from __future__ import annotations

import re

from doctor.facts.finding import Finding
from doctor.problems.case import Case, Clue
from doctor.problems.missing_packages import OWN_MODULES
from doctor.problems.names import MODULE_NOT_FOUND, top
from doctor.problems.problem import Problem, Weight, Wording

_MODELLING = ("transformers", "transformers_modules")
_USUAL_POSITIONS = ("77", "448", "512", "514", "1024", "2048")


def _positions(clue: Clue) -> str | None:
    """The length that a model has positions for, where a longer input met them."""
    sizes = sorted(re.findall(r"\((\d{1,9})\)", clue.line)[:2], key=int)
    in_model = clue.caller_of_torch in _MODELLING and len(sizes) == 2 and sizes[0] in _USUAL_POSITIONS
    # A multiple is a width, as of a model with fewer heads for its keys.
    return sizes[0] if in_model and int(sizes[1]) % int(sizes[0]) else None


def _shapes(case: Case) -> Finding:
    """Inside a model's code the script's author chose no shapes, so the cause is open."""
    if limit := _positions(case.clue):
        fix = f"Shorten the input: pass `truncation=True, max_length={limit}` to the tokenizer."
        return case.finding(f"The input is longer than the {limit} tokens that the model takes.", fix)
    if case.clue.caller_of_torch in _MODELLING or not case.clue.frames:
        fix = (
            "Check the shapes of your inputs, and that they are no longer than the model's context. If the "
            "code is someone else's, use the transformers that its requirements.txt or the model's page "
            "names: upgrade transformers for a new model, and downgrade transformers for old code."
        )
        return case.finding("Two shapes do not fit together.", fix, severity="info")
    return case.finding()


def _advise(case: Case) -> Finding:
    if case.fact("shapes"):
        return _shapes(case)
    fix = case.fact("remedy")
    if not fix and case.clue.says("nameerror"):
        fix = "Import or define that name before the line that uses it. In a notebook, run the earlier cells."
    elif not fix and case.clue.says("keyerror"):
        fix = (
            "Look at the last line of your own code in the traceback. If the code is someone else's, get its "
            "newest version (`git pull`), and the settings and model files that belong to that."
        )
    elif case.fact("devices") and case.log.account.words and not case.clue.in_own_script:
        return case.finding(fix=fix, severity="info")  # a library places the layers, and may be at fault
    elif not (fix or case.clue.frames):
        fix = "If the code is yours, look at its last line in the traceback."
        return case.finding(fix=fix, severity="info" if case.log.account.words else "error")
    return case.finding(fix=fix)


PROBLEMS = [
    Problem(
        "not-environment",
        "The fault is in the program or its input, not in the environment.",
        "Shapes that do not fit, tensors on two devices, an over-long prompt or a wrong argument fail the "
        "same way on any machine. Reinstalling changes nothing.",
        "Look at the last line of your own code in the traceback.",
        [
            Wording(
                "cache {quantization |}requires flash_attn",
                "SPLIT_MODE_TENSOR requires flash_attn",
                remedy="Turn on llama.cpp's own flash attention: `--flash-attn`, or `flash_attn=True`.",
            ),
            Wording(
                "Multiple files found in {model} matching", remedy="Give a `filename` that matches one file."
            ),
            Wording(
                "input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
                remedy="Use a model that takes this input, and give its projector file with `--mmproj`.",
            ),
            Wording(
                "Expected all tensors to be on the same device",
                "Input type (...) and weight type (...) should be the same",
                remedy="Move the model and its inputs to one device: `inputs.to(model.device)`. If they are "
                "there, a device_map may lack one of its layers: give it one card, or use the transformers "
                "that the code was written for, which is often an older one.",
                devices="yes",
            ),
            Wording(
                "Placeholder storage has not been allocated on MPS device",
                remedy="Move the model and its inputs to one device: `inputs.to(model.device)`. If the code "
                "is not yours, run it on the CPU.",
            ),
            Wording(
                "can't convert {suffix}:{count} device type tensor to numpy",
                "Can't call numpy() on Tensor that requires grad",
                "Got unsupported ScalarType BFloat16",
                remedy="Use `tensor.detach().float().cpu().numpy()`.",
            ),
            Wording(
                "maximum context length is {count} tokens",
                "exceed{s|} {the available |}context {window|size}",
                "is longer than the maximum model length",
                "prompt is too long ({count} tokens",
                "llama_tokenize: too many tokens",
                "Input length of input_ids is {count}, but `max_length` is set to",
                remedy="Shorten the input, set `max_new_tokens`, or raise the context length "
                "(max_model_len, n_ctx, -c).",
            ),
            Wording(
                "index out of range in self",
                "Assertion `{srcIndex <|t >= 0 &&|ind >=0|idx_dim >= 0|index >= -sizes|-sizes[i] <= index}",
                "CUDA error: device-side assert triggered",
                "Target {count} is out of bounds",
                remedy="An index is out of range: an input longer than the model's limit, a token "
                "added without `resize_token_embeddings`, or a label past the last class. On the CPU the "
                "traceback shows where. If it runs there, turn off FlashAttention "
                '(attn_implementation="eager"), and use the transformers that the code was written for.',
            ),
            Wording(
                "Expected tensor for argument #1 'indices' to have one of the following scalar types",
                "expected {target dtype to be|scalar type} Long",
                remedy="Token ids and class labels must be integers: use `tensor.long()`.",
            ),
            Wording(
                "device type at start of device string: gpu",
                "Invalid device string: 'cuda",
                remedy='Name the device as torch does: "cpu", "cuda", "cuda:0" or "mps".',
            ),
            Wording(
                "size mismatch for ... copying a param with shape",
                remedy="The weights belong to another model or configuration. Load them into the "
                "one that they were saved from.",
            ),
            Wording(
                "Conversation roles must alternate",
                "System role not supported",
                "tokenizer.chat_template is not set",
                remedy="Use the model's instruct variant, and the roles and order that its chat "
                "template expects.",
            ),
            Wording(
                "Asking to pad but the tokenizer does not have a padding token",
                remedy="Set a padding token: `tokenizer.pad_token = tokenizer.eos_token`.",
            ),
            Wording(
                "Cannot re-initialize CUDA in forked subprocess",
                "before the current process has finished its bootstrapping phase",
                remedy='Start processes with the spawn method, under `if __name__ == "__main__":`.',
            ),
            Wording(
                "No module named 'pytorch'", remedy="PyTorch is imported as torch: write `import torch`."
            ),
            Wording(
                "The size of tensor a ({count}) must match the size of tensor b",
                "The expanded size of the tensor ({count}) must match the existing size",
                "Sizes of tensors must match except in dimension",
                "shape '[...]' is invalid for input of size",
                weight=Weight.SYMPTOM,
                shapes="yes",
            ),
            Wording(
                "mat1 and mat2 shapes cannot be multiplied",
                "You can't pass `load_in_4bit`",
                "The following `model_kwargs` are not used by the model",
                "has to be a strictly positive float",
                "Expected input batch_size ({count}) to match target batch_size",
                "you should probably activate truncation and/or padding",
                "stack expects each tensor to be equal size",
                "Given groups={count}, weight of size",
                "input.size(-1) must be equal to input_size",
                "Dimension out of range (expected to be in range",
                "a Tensor with {count} elements cannot be converted to Scalar",
                "Boolean value of Tensor with more than one value is ambiguous",
                "Trying to backward through the graph a second time",
                "optimizer got an empty parameter list",
                "embed_dim must be divisible by num_heads",
                "default_collate: batch must contain",
                "num_samples should be a positive integer value",
                "Expected state_dict to be dict-like",
                "too many dimensions 'str'",
                "text input must be of type `str`",
                "You need to specify either `text` or `text_target`",
                "Trainer: training requires a train_dataset",
                "is designed to be instantiated using the",
                "load_in_4bit and load_in_8bit are both True",
                "Greedy methods ...without beam search do not support",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                MODULE_NOT_FOUND,
                when=lambda clue: top(clue) in OWN_MODULES,
                weight=Weight.SYMPTOM,
                remedy="That is a module of the project itself. Start the program from the project's top "
                "folder, with that folder on PYTHONPATH or after `pip install -e .`.",
            ),
            Wording(
                "{^}{Name|Index|Key|ZeroDivision|UnboundLocal|Indentation}Error: ",
                "{^}TypeError: {can only concatenate|list indices must|string indices must}",
                "{^}TypeError: ...() missing {count} required positional argument",
                "{^}AttributeError: '{str|list|dict|tuple|int|NoneType}' object has no attribute",
                "{^}ValueError: {invalid literal for|could not convert string}",
                when=lambda clue: clue.in_own_script,
                weight=Weight.SYMPTOM,
            ),
        ],
        _advise,
        stands_alone=True,
    )
]
