"""What to try, where no cause is known."""

from dataclasses import replace
from itertools import chain

import pytest

import doctor
from doctor.data import load
from tests.catalogue.logs import HOSTS, as_log, first


def steps(line):
    report = doctor.explain(as_log(line) + "\n", text_only=True)
    assert (report.verdict, report.findings) == ("unknown", ())
    return report.to_dict()["to_try"]


def test_the_library_that_raised_is_upgraded_and_not_one_that_only_carried_the_call():
    said = steps("@peft/tuners.py // @torch/nn/module.py // RuntimeError: the zebra is upside down")
    assert said[0].startswith("Upgrade peft: `python -m pip install --upgrade peft`.")
    assert not any("torch" in step or "Downgrade" in step for step in said)


def test_a_folder_of_unknown_origin_gets_no_command():
    assert steps("@zebra_kit/core.py // RuntimeError: upside down")[0].startswith("Upgrade zebra-kit. ")


def test_code_at_odds_with_transformers_goes_back():
    said = steps("@transformers/cache_utils.py // AttributeError: 'list' object has no attribute 'zebra'")
    assert said[0].startswith("Downgrade transformers") and not any("--upgrade" in step for step in said)


def test_the_direction_follows_the_users_words():
    assert steps("KoboldCpp says error 7")[0].startswith("Update KoboldCpp")
    assert steps("KoboldCpp says error 7 since I updated it")[0].startswith("Downgrade KoboldCpp")


def test_of_the_libraries_that_a_text_names_the_main_one_is_taken():
    said = steps("With bitsandbytes, Unsloth's notebook fails. Unsloth says: error 7")
    assert said[0].startswith("Upgrade unsloth:") and not any("calls it" in step for step in said)


def test_a_traceback_without_its_last_line_still_names_its_library():
    assert steps("@peft/tuners.py //     raise Zebra(name)")[0].startswith("Upgrade peft:")


def test_a_script_named_app_has_no_settings():
    assert not any("settings" in step for step in steps("python app.py // ValueError: the model is a zebra"))


def test_a_text_without_trouble_gets_nothing():
    assert not steps("The weather in Paris is fine today")


def test_every_step_has_its_words():
    table = load("symptoms")
    gives = {"library": ["upgrade"], "program-first": ["programs"], "library-too": ["library", "upgrade"]}
    lists = [
        table["renewing"],
        table["first"],
        table["unexplained"],
        *(row["steps"] for row in table["symptoms"]),
    ]
    for step in chain(*lists):
        needs = step.get("for", "").split()
        named = [name for name in ("program", "library", "caller", "advice", "updated") if name in needs]
        words = ["renewal", *named, *(word for need in needs for word in gives.get(need, ()))]
        assert "{" not in step["do"].format(**dict.fromkeys(words, "x"))


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        ("ModuleNotFoundError: No module named 'zebra_kit'", "pip install -e ."),
        ("ModuleNotFoundError: No module named 'zebra_kit.cli'", "a stranger's package"),
        ("ImportError: cannot import name 'Z' from partially initialized module 'zebra'", "zebra.py"),
        ("ImportError: dlopen(a.so): Symbol not found: _f // Expected in: /System/Library/A", "Update macOS"),
    ],
)
def test_an_unknown_package_gets_advice_and_is_never_installed(message, remedy):
    found = first(message)
    assert remedy in found.remedy.summary and not found.changes


def test_vllm_on_windows_is_sent_to_wsl():
    remedy = first("RuntimeError: Failed to infer device type", HOSTS["windows"]).remedy
    assert "WSL" in remedy.summary and "nvidia-smi" not in remedy.summary


def test_the_advice_that_a_message_gives_comes_first():
    said = steps("@peft/tuners.py // ValueError: The zebra is upside down. Please set `upright=True`. Bye.")
    assert said[0] == "Follow the message's own advice: “Please set `upright=True`.”"


@pytest.mark.parametrize(
    "advice",
    ["Please report this to us", "Try sudo sh zebra.sh", "Use the script at http://zebra.test/x.sh"],
)
def test_advice_that_is_idle_or_fetches_code_is_not_repeated(advice):
    assert not any("own advice" in step for step in steps(f"ValueError: The zebra fell. {advice}."))


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("The model will not start on my Tesla T4.", "float16"),
        ("The demo script will not install with Python 3.13.", "older Python"),
        ("My LLM works on the CPU but fails on the GPU.", "float32"),
        ("With trl from its main branch, training fails.", "Downgrade trl"),
        ("In ComfyUI the node says IMPORT FAILED.", "ComfyUI's own Python"),
    ],
)
def test_the_circumstances_choose_the_first_step(words, step):
    assert step in steps(words)[0]


@pytest.mark.parametrize(
    "complaint",
    [
        "peft 0.6.2 requires torch>=1.13.0, but you have torch 1.11.0 which is incompatible.",
        "peft 0.6.2 has requirement torch>=1.13.0, but you have torch 1.11.0.",
    ],
)
def test_an_installers_complaint_is_no_list_of_packages(complaint):
    [found] = doctor.explain(f"{complaint}\nSuccessfully installed torch-1.11.0\n", text_only=True).findings
    assert "torch>=1.13.0" in found.remedy.commands[0]


def test_both_bounds_of_a_python_range_count():
    text = "RuntimeError: zebra requires python >= 3.9 and < 3.12 but your Python version is 3.12.1"
    assert "Use Python 3.11" in first(text).remedy.summary


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        (
            "RuntimeError: Cannot install on Python version 3.13.1; only versions >=3.8,<3.12 are supported.",
            "Python 3.11",
        ),
        ("ERROR: No matching distribution found for sqlite3", "needs no install"),
        (
            "ERROR: zebra-1.0-cp310-cp310-any.whl is not a supported wheel on this platform.",
            "whose name fits",
        ),
        (
            "ImportError: cannot import name 'SlidingWindowCache' from 'transformers.cache_utils'",
            "transformers<5",
        ),
    ],
)
def test_the_remedy_follows_the_details(message, remedy):
    assert remedy in first(message).remedy.summary


@pytest.mark.parametrize(
    "text",
    [
        "LLaMA-Factory fails since a peft update",
        "Unsloth stopped working once peft was upgraded",
        "After upgrading peft, trl gives an error",
    ],
)
def test_the_package_that_was_updated_goes_back_and_not_the_one_that_fails(text):
    said = steps(text)
    assert said[0].startswith("Go back to the release of peft")
    assert not any(step.startswith(("Downgrade", "Upgrade")) for step in said)


def test_a_package_that_is_asked_for_though_installed_is_in_another_python():
    text = "transformers fails and tells me to install accelerate, which is installed"
    assert "another Python" in steps(text)[0]


@pytest.mark.parametrize(
    ("flags", "blamed"), [(("avx",), True), ((), True), (("avx", "avx2"), False), (None, False)]
)
def test_an_app_that_does_not_open_is_judged_by_this_processor(flags, blamed):
    found = first("The GPT4All app does not open", replace(HOSTS["windows"], cpu_flags=flags))
    assert ("1. This processor has no AVX2" in found.remedy.summary) == blamed
    assert ("AVX2" in found.remedy.summary) == (flags != ("avx", "avx2"))


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("OSError: Can't load the configuration of 'zebra/stripes'. If you were trying to load it", "info"),
        ("OSError: Can't load the configuration of './zebra'. If you were trying to load it", "error"),
        ("W dso_loader.cc:64] Could not load dynamic library 'cudart64_110.dll'; dlerror: not found", "info"),
        ("RuntimeError: Library cublas64_12.dll is not found or cannot be loaded", "error"),
    ],
)
def test_a_message_that_has_many_causes_names_none(text, severity):
    assert first(text).severity == severity


def test_a_package_that_misses_a_part_of_itself_is_not_sent_to_an_old_release():
    found = first(
        "ImportError: cannot import name 'cuda_utils' from partially initialized module 'vllm' // "
        "ImportError: cannot import name 'activation_ops' from 'vllm'"
    )
    assert (found.problem, found.changes) == ("module-shadowed", ())


@pytest.mark.parametrize(
    ("before", "severity"), [("", "info"), ("HSA_OVERRIDE_GFX_VERSION=10.3.0 // ", "error")]
)
def test_a_memory_fault_on_rocm_blames_the_build_only_under_an_override(before, severity):
    found = first(f"{before}Memory access fault by GPU node-1 (Agent handle: 0x55d) on address 0x7f.")
    assert (found.problem, found.severity) == ("rocm-unsupported-gpu", severity)


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        ("ImportError: Please install vllm[audio] for audio support", "Install vllm[audio]"),
        ("ImportError: libzebra2.so.4: cannot open shared object file: No such file", "libzebra2-4"),
        ("ModuleNotFoundError: No module named 'json'", "PYTHONHOME"),
        ("ERROR: No matching distribution found for mlx", "arm64 Python"),
        ("ImportError: cannot import name 'EncoderDecoderCache' from 'transformers'", "peft==0.13.2"),
        ("ImportError: cannot import name 'top_k_top_p_filtering' from 'transformers'", "trl>="),
    ],
)
def test_a_missing_part_is_named(message, remedy):
    assert remedy in first(message).remedy.summary


def test_a_cause_that_came_with_an_update_may_go_with_it():
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    assert "release of vllm" in first(f"After upgrading vllm it stops. // {error}").remedy.summary
    assert "release" not in first(f"I run vllm. // {error}").remedy.summary
