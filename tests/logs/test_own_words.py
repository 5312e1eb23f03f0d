"""Trouble that people put in their own words."""

import pytest

import doctor
from doctor.inputs.logs.account import read_account
from tests.catalogue.logs import first


def advice(text):
    report = doctor.explain(text + "\n", text_only=True)
    return report.findings[0].remedy.summary if report.findings else "\n".join(report.to_try)


def test_a_plain_sentence_has_no_asides_and_calls_any_card_gpu():
    account = read_account(["Llama-3.1-8B (the 4-bit one) doesn't use my RTX 4070 Ti. Why?"])
    assert account.plain_sentences[:2] == ["llama318b doesnt use my gpu", "why"]


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("Ollama (the newest) does not use the RTX 3090.", "gpu-not-used"),
        ("Since Monday my models run entirely on the CPU of a PC with a Tesla P40.", "gpu-not-used"),
        ("With vLLM the text that Gemma 3.1 sends is empty.", "garbled-output"),
        ("Fine-tuning Qwen2.5 gives nan values for the loss.", "garbled-output"),
        ("Qwen2.5-7B takes about 50 seconds for one sentence.", "slow-generation"),
        ("The LLM script stops for no apparent reason.", "program-crashes"),
        ("flash-attn has been building for three hours.", "flash-attn-missing"),
        ("The model's download gets to 90%, and there it freezes.", "hub-unreachable"),
    ],
)
def test_a_symptom_is_known_however_it_is_put(words, problem):
    found = first(words)
    assert (found.problem, found.severity) == (problem, "info")


@pytest.mark.parametrize("words", ["The bus takes 20 minutes.", "My answer to the letter was wrong."])
def test_the_same_words_about_something_else_are_no_symptom(words):
    assert not doctor.explain(words + "\n", text_only=True).findings


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("Behind nginx, Open WebUI fails on the second message.", "WebSockets"),
        ("Ollama fails whenever my VPN is on.", "NO_PROXY"),
        ("On an air-gapped server vLLM hangs at the start.", "HF_HUB_OFFLINE=1"),
        ("In a celery task the model hangs.", "fork"),
        ("llama.cpp hangs on my Radeon.", "Vulkan"),
        ("With load_in_8bit the model writes gibberish.", "Turn off load_in_8bit"),
        ("LMDeploy fails with transformers 4.52.0 or later.", "Go back to the release of transformers"),
    ],
)
def test_the_circumstances_come_first(words, step):
    assert step in advice(words).removeprefix("Try these in order.\n").partition("\n")[0]


def test_pip_is_not_advised_for_what_an_app_brings():
    error = "Error when loading model: data did not match any variant of untagged enum ModelWrapper"
    in_app = first(f"LM Studio fails to load my MLX model. // {error}")
    assert "Update LM Studio" in in_app.remedy.summary and not in_app.remedy.commands
    assert "pip install" in first(f"My script fails to load the model. // {error}").remedy.commands[0]


def test_a_program_that_carries_llama_cpp_is_not_sent_to_the_python_binding():
    said = first("I ran make for koboldcpp. // make: *** [ggml.o] Error 1").remedy.summary
    assert "make clean" in said and "llama-cpp-python" not in said and "Update KoboldCpp" in said


@pytest.mark.parametrize(("refused", "advised"), [("int8", "float32"), ("float16", "int8")])
def test_a_refused_compute_type_is_not_advised(refused, advised):
    error = f"ValueError: Requested {refused} compute type, but the target device or backend do not support"
    assert f'compute_type="{advised}"' in first(error).remedy.code[0]


@pytest.mark.parametrize("module", ["strings", "exceptions"])
def test_a_module_of_a_newer_numpy_asks_for_that(module):
    assert "Upgrade" in first(f"ModuleNotFoundError: No module named 'numpy.{module}'").remedy.summary


def test_pythons_own_bool_is_not_numpys():
    assert "numpy" not in advice("AttributeError: 'bool' object has no attribute 'nonzero'").lower()


def test_what_the_lazy_loader_repeats_is_no_damage():
    found = first(
        '  File "/e/site-packages/transformers/utils/import_utils.py", line 9, in _get_module // '
        "RuntimeError: Failed to import optimum.zebra because of the following error: // "
        "cannot import name 'Zebra' from 'transformers.models.auto'"
    )
    assert found.problem != "broken-install"


def test_a_package_that_pip_could_not_find_is_not_installed_again():
    found = first(
        "ERROR: Could not find a version that satisfies the requirement ollama (from versions: none) // "
        "Traceback (most recent call last): // ModuleNotFoundError: No module named 'ollama'"
    )
    assert (found.problem, found.remedy.commands) == ("no-wheel-for-python", ())


def test_an_install_that_failed_offline_does_not_blame_the_python():
    found = first(
        "WARNING: Retrying after connection broken by 'Temporary failure in name resolution': /peft/ // "
        "ERROR: Could not find a version that satisfies the requirement peft (from versions: none) // "
        "Traceback (most recent call last): // ModuleNotFoundError: No module named 'peft'"
    )
    assert found.problem == "index-unreachable" and "Repair the connection" in found.remedy.summary


def test_a_program_that_is_named_for_comparison_is_not_the_one_at_fault():
    assert "vllm" not in advice("Without vLLM, my GPTQ model is slow.").lower().partition("\n2.")[0]
    assert "--enforce-eager" in advice("With vLLM, my GPTQ model is slow.")


def test_a_binary_that_lacks_the_driver_has_no_script_to_change():
    found = first(
        "./llama-server: error while loading shared libraries: libcuda.so.1: cannot open shared object file"
    )
    assert "CPU build" in found.remedy.summary and not found.remedy.code


@pytest.mark.parametrize("before", ["", "With transformers 4.44.0. // "])
def test_a_private_attribute_that_old_code_skips_asks_for_no_upgrade(before):
    found = first(f"{before}AttributeError: 'GenerationConfig' object has no attribute '_eos_token_tensor'")
    assert found.problem == "transformers-too-new"


def test_building_llama_cpp_itself_installs_no_binding():
    found = first("I ran cmake for llama.cpp. // No CMAKE_CXX_COMPILER could be found.")
    assert "compiler" in found.summary and not any("pip" in command for command in found.remedy.commands)
