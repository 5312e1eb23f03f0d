"""A transformers that is too old or too new, where no missing name says so."""

from __future__ import annotations

import re

from doctor.data import load
from doctor.facts.finding import Finding
from doctor.problems.case import Case, Clue
from doctor.problems.model_files import TOKENIZER_UNKNOWN, is_remote_tokenizer
from doctor.problems.names import MODULE_NOT_FOUND, NAME_NOT_FOUND, top
from doctor.problems.problem import Problem, Weight, Wording, hint
from doctor.problems.stack import best_stack, keeping_torch, known, newest_transformers, older

# These are missing only when transformers is half imported, or has switched torch off.
_ALWAYS_THERE = (
    "pipeline",
    "AutoModel",
    "AutoModelForCausalLM",
    "AutoTokenizer",
    "AutoConfig",
    "PreTrainedModel",
    "GenerationMixin",
    "Trainer",
)
# For a KeyError that was pasted without its frames.
_MODEL_TYPE = (
    r"(m?llama|m[a-z]{1,3}tral|qwen|(pali)?gemma|phi|falcon|mpt|deepseek|glm|llava|cohere|starcoder|stablelm|olmoe?"
    r"|dbrx|granite|gpt_(neox|bigcode|oss)|idefics|[mj]amba|smol(vlm|lm)|modernbert|siglip|exaone|lfm|nemotron)"
    r"(\d\w{0,20}|_(v\d|next|moe|text)\w{0,20})?"
)
# Kinds of name that have left every model's file. The history records only a few of those files.
_GONE_FROM_MODELS = r"^_?[a-z]+_[a-z_]+$|DOCSTRING|(FlashAttention2|SdpaAttention|_CLASSES|ARCHIVE_LIST)$"


def _left_the_models(clue: Clue) -> bool:
    in_model = re.match(r"transformers\.models\.\w+\.", clue.facts["module"])
    return bool(in_model and re.search(_GONE_FROM_MODELS, clue.facts["name"]))


def _not_yet_added(clue: Clue) -> bool:
    """For a name that the history does not account for: new models arrive every week."""
    name = clue.facts.get("name")
    if top(clue) != "transformers" or name in _ALWAYS_THERE or clue.says("unknown location"):
        return False
    if not name:
        return clue.facts["module"] != "transformers" and clue.packages[:1] != ["transformers"]
    return (clue.packages[:1] != ["transformers"] or clue.says("has no attribute")) and not _left_the_models(
        clue
    )


def _found_is_older(clue: Clue) -> bool:
    """A range can also be missed from above."""
    found = clue.log.fact("found", "but found transformers=={found}")
    return older(found, clue.facts["needed"]) is not False


def _first_to_load(kind: str | None) -> str | None:
    """The first release that has a model type, where that is not older than the table."""
    added = list(load("model_types")["added"].items())[1:]
    return next((release for release, kinds in added if kind in kinds.split()), None)


def _too_old(case: Case) -> Finding:
    if case.fact("runtime"):
        return case.finding(
            "This vLLM does not know the model's architecture.",
            "Upgrade vllm and transformers together, in an environment of their own, since vLLM pins torch.",
            culprits=["vllm"],
        )
    kind, name = case.fact("kind"), case.fact("name")
    unknown = f"the model type {kind}" if kind else name
    summary = unknown and f"This transformers does not know {unknown}."
    by_message = (
        release for words, release in known("first-transformers-without").items() if case.clue.says(words)
    )
    needed = case.fact("needed") or _first_to_load(kind) or next(by_message, None)
    newest, have = newest_transformers(case), case.installed("transformers")
    if newest and (older(have, newest) is False or (needed and older(newest, needed))):
        fix = f"transformers {newest} is the newest that is known to work with this torch and Python"
        fix += (
            f", and this needs {needed}: upgrade torch too."
            if needed and older(newest, needed)
            else ". `llmdoctor model NAME` says what the model needs."
        )
        return case.finding(
            summary,
            fix,
            best_stack(case) if needed and older(newest, needed) else (),
            culprits=["transformers"],
            confirmed=None if needed else False,
        )
    fix = f"Upgrade transformers{f' (transformers>={needed})' if needed else ''}, and restart Python."
    if case.clue.says("got fp8"):
        fix += " FP8 then needs a recent GPU; with none, see `llmdoctor model NAME` first."
    elif kind and not needed:
        fix += (
            " If no release has the model yet, its page says how to load it: from transformers' source, "
            "with a package of its own, or with `trust_remote_code=True`."
        )
    command = (
        case.install(f"transformers=={newest}")
        if newest
        else keeping_torch(case, "transformers", upgrade=True)
    )
    return case.finding(summary, fix, [command], culprits=["transformers"])


def _too_new(case: Case) -> Finding:
    name = case.fact("name") or case.fact("module")
    if case.fact("chat"):
        return case.finding(
            "generate was given a dictionary in place of a tensor. apply_chat_template now returns one.",
            "Unpack it. These lines work with old and new transformers alike.",
            code=[
                "inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, "
                'return_tensors="pt", return_dict=True)',
                "outputs = model.generate(**inputs.to(model.device), max_new_tokens=100)",
            ],
        )
    last = known("last-transformers-with").get(name) or (
        known("last-transformers-4") if case.fact("major") else None
    )
    summary = f"The code suits transformers up to {last}, and fails on {name}." if last and name else None
    caller = next(
        (package for package in case.clue.packages if package not in ("transformers", "torch")), None
    )
    first = "Change the script for the new interface"
    if caller == "transformers_modules":
        first = "The model's own code was written for an older release. Try it without `trust_remote_code`"
    elif caller:
        first = f"Upgrade {caller}, which was written for an older release"
    pin = (
        f"go back to transformers {last}."
        if last
        else "downgrade transformers to the release that it was written for: the one in the project's "
        "requirements, or `transformers_version` in a model's config.json, and transformers<5 for most "
        "code from before 2026."
    )
    have = case.installed("transformers")
    installable = last and not older(last, known("oldest-transformers-to-pin"))
    return case.finding(
        summary,
        f"{first}; or {pin} Upgrading transformers does not help.",
        [case.install(f"transformers=={last}")] if installable else [],
        culprits=["transformers"],
        confirmed=older(last, have) if last and have else None,
    )


PROBLEMS = [
    Problem(
        "transformers-too-old",
        "transformers is too old for this model, or for the code that uses it.",
        "Each architecture, quantisation and tokenizer format arrives in a certain release. Libraries such "
        "as peft also import new names without always asking for the release that has them.",
        "Upgrade transformers to the newest release that works with your torch, and restart Python.",
        [
            Wording(
                "has model type `{kind}` but Transformers does not recognize this architecture",
                "Transformers does not recognize this architecture",
                "Unknown RoPE scaling type",
                "Unknown quantization type, got {name}",
                "data did not match any variant of untagged enum",
                "`rope_scaling` must be a dictionary with",
                "`rope_scaling`'s {type|short_factor} field must be",
                "{ForCausalLM|ForConditionalGeneration}.__init__() got an unexpected keyword argument "
                "'{dtype|attn_implementation|token|quantization_config}'",
                "has no attribute '{apply_chat_template|get_mask_sizes}'",
                "{requires|require|needs} transformers{ version|}{ |}>={ |}{needed}",
                "Your transformers version of {found} does not support",
                "{please|try to|need to} {upgrade|update} {your |the |}transformers",
                "Unrecognized {processing class|image processor|video processor} in",
                when=lambda clue: not clue.says("which is incompatible", "depends on"),
            ),
            Wording(
                "transformers>={needed} is required for a normal functioning",
                "transformers>={needed},... is required",
                weight=Weight.CAUSE,
                when=_found_is_older,
            ),
            Wording(
                "KeyError: '{kind}'",
                when=lambda clue: (
                    clue.raised_in("configuration_auto.py")
                    or (re.fullmatch(_MODEL_TYPE, clue.facts["kind"]) and not clue.in_own_script)
                ),
            ),
            Wording(TOKENIZER_UNKNOWN, when=lambda clue: not is_remote_tokenizer(clue)),
            Wording(*NAME_NOT_FOUND, MODULE_NOT_FOUND, when=_not_yet_added),
            Wording(
                "cannot import name '{name}'{$}",
                beside=["from transformers import"],
                when=lambda clue: not clue.packages and _not_yet_added(clue),
                module="transformers",
            ),
            Wording("has no vLLM implementation", runtime="vllm"),
            Wording(
                "your version of Transformers is out of date",
                "Config' object has no attribute 'get_text_config'",
                "Unknown task {image-text-to-text|any-to-any|text-to-speech|text-to-audio}",
                weight=Weight.SYMPTOM,
            ),
            Wording("Please install the package: `pip install transformers>={needed}", warns=True),
            Wording(
                "Unrecognized configuration class", weight=Weight.HINT, beside=["to build an AutoTokenizer"]
            ),
            Wording(
                "Model type {kind} not supported",
                "Unsupported model type: {kind}",
                weight=Weight.HINT,
                unless=["mlx"],
            ),
            hint(
                "transformers",
                complaint=(
                    "too old",
                    "out of date",
                    "outdated version",
                    "newer version",
                    "upgrade",
                    "version of transformers does not",
                ),
                unless=["WARNING", "Warning:"],
            ),
            Wording(
                "Found an incompatible version of transformers. Found version {found}..., but only "
                "{needed} and above",
                "Your transformers version is too old",
                "You need to install `transformers>={needed}",
                "is not compatible with this `transformers` version. Please update it",
                "The current version of Transformers does not allow for the export",
                "Update transformers, or load a 16-bit",
            ),
        ],
        _too_old,
        ("remote-code-required",),
    ),
    Problem(
        "transformers-too-new",
        "The code was written for an older transformers.",
        "transformers drops old names and arguments, most of all in version 5. Scripts, other libraries "
        "and the code that comes with a model then break.",
        "Update the code, or install the transformers that it was written for. Upgrading transformers "
        "does not help.",
        [
            Wording(*NAME_NOT_FOUND, when=_left_the_models),
            Wording(
                "has no attribute '{name}",
                "got an unexpected keyword argument '{name}",
                when=lambda clue: clue.facts["name"] in known("last-transformers-with"),
            ),
            Wording(
                "Tensor.item() cannot be called on meta tensors",
                "has no attribute 'all_tied_weights_keys'",
                beside=["transformers", "all_tied_weights_keys"],
                major="5",
            ),
            Wording(
                "KeyError: '{default|type}'{$}",
                beside=["ROPE_INIT_FUNCTIONS", "rope_scaling[", "_init_rope"],
                major="5",
            ),
            Wording(
                "is already used by a Transformers {config|model}",
                "Unexpected key(s) in state_dict: ...embeddings.position_ids",
                "RotaryEmbedding' object has no attribute",
                "RotaryEmbedding.{forward|__init__}() {got an unexpected|missing|takes}",
                "Attention.forward() missing {count} required positional argument",
                "is a per-layer attribute and may vary across layers",
                "_set_gradient_checkpointing() got an unexpected keyword argument",
                "_prepare_generation_config() {takes|got}",
                "check_model_inputs() missing",
                "add_code_sample_docstrings() got an unexpected keyword argument",
                "Can't get attribute ... on <module 'transformers.",
                "{forward|compute_loss|training_step}() got an unexpected keyword argument "
                "'{num_items_in_batch|cache_position|position_embeddings|seq_len|padding_mask}",
                "Tokenizer' object has no attribute '{sp_model|sp_tokenizer|tokenizer}'",
                "object has no attribute '_supports_{sdpa|flash_attn}",
                "'DynamicCache' object {is not subscriptable|has no attribute}",
                "Tokenizer.__init__() ... property '{eos|pad|unk}_token'",
                "can't set attribute '{eos|pad|unk}_token'",
                "'ChatGLMConfig' object has no attribute '{num_hidden_layers|max_length}'",
            ),
            Wording(
                "AttributeError{$}",
                "AttributeError:{$}",
                beside=["inputs_tensor.shape[0]", "generation/utils.py"],
                when=lambda clue: (
                    clue.raised_in("tokenization_utils_base") or clue.log.has("KeyError: 'shape'")
                ),
                chat="yes",
            ),
            Wording(
                "'NoneType' object has no attribute 'shape'",
                "too many values to unpack (expected 2)",
                when=lambda clue: (
                    clue.raised_in("transformers_modules") and clue.log.has("past_key_value", "kv_cache")
                ),
            ),
            Wording("'str' object has no attribute 'shape'", beside=["past_key_values[0][0].shape"]),
            Wording(
                "isin() received an invalid combination of arguments",
                "cache_k, cache_v = kv_cache",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "KeyError: 'shape'",
                when=lambda clue: clue.raised_in("tokenization_utils_base"),
                weight=Weight.SYMPTOM,
                chat="yes",
            ),
            Wording(
                "{Attribute|Type|Key|Import}Error:",
                weight=Weight.HINT,
                when=lambda clue: clue.is_exception and "transformers_modules" in clue.packages,
            ),
            Wording(
                "Cache.{__init__|update}() {got an unexpected|missing|takes}",
                "Cache' object has no attribute",
                "Cache' has no attribute",
                "{Attention|DecoderLayer}' object has no attribute",
                "DecoderLayer.forward() missing",
                "_update_causal_mask",
                "_update_model_kwargs_for_generation() ",
                "_get_logits_processor() ",
                "_prepare_attention_mask_for_generation() ",
                "Processor' object has no attribute '{chat_template|audio_tokenizer}",
                "Config' object has no attribute '{_attn_implementation|rope_parameters|_output_attentions}",
                "GenerationConfig' object has no attribute '_",
                "Tokenizer' object has no attribute",
                "Tokenizer has no attribute",
                "Tokenizer{Fast|}.__init__() got multiple values",
                "Processor.__init__() got multiple values",
                "conflicts with the method add_special_tokens",
                "{ForCausalLM|ForConditionalGeneration}' object has no attribute '_",
                "Cache only has {count} layers",
                "'NoneType' object has no attribute 'get_seq_length",
                "'tuple' object has no attribute '{get_seq_length|to_legacy_cache}",
                "No module named 'transformers.models.{suffix}.tokenization_",
                "doesn't directly inherit from `GenerationMixin`",
                when=lambda clue: not clue.in_own_script,
                weight=Weight.HINT,
            ),
            hint(
                "transformers", complaint=("downgrade", "too new", "no longer supported", "has been removed")
            ),
            Wording("does not yet support transformers>=", major="5"),
        ],
        _too_new,
    ),
]
