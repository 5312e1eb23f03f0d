"""The versions and the system that people state above the output that they paste."""

import pytest

from doctor.inputs.logs.account import read_account
from tests.catalogue.logs import HOSTS, environment, first


@pytest.mark.parametrize(
    ("words", "versions"),
    [
        ("I run it with transformers 4.40.1 and `peft==0.9.0`.", {"transformers": "4.40.1", "peft": "0.9.0"}),
        ("It fails with trl 0.12.0, but trl 0.11.4 worked.", {"trl": "0.12.0"}),
        ("It says that it needs transformers 4.45.", {}),
        ("I went from torch 2.1 to 2.4.", {}),
        ("On one machine torch 2.1.0, on the other torch 2.4.0.", {}),
        ("With Ollama 0.5.1 and Qwen 2.5.", {}),
        ("ValueError: this is for transformers 4.31.0", {}),
    ],
)
def test_only_a_version_that_is_at_hand_counts(words, versions):
    assert read_account(words.splitlines()).versions == versions


@pytest.mark.parametrize(
    ("words", "system"),
    [
        ("It fails on Windows 11.", "windows"),
        ("On my MacBook it stops.", "macos"),
        ("It works on Ubuntu, but on Windows it fails.", "windows"),
        ("In WSL on Windows 11.", None),
        ("Sliding windows fail.", None),
    ],
)
def test_a_system_counts_where_one_is_named(words, system):
    assert read_account([words]).system == system


def test_a_stated_version_gives_the_direction():
    error = "ImportError: cannot import name 'SlidingWindowCache' from 'transformers.cache_utils'"
    assert first(f"With transformers 4.36.0. // {error}").problem == "transformers-too-old"
    assert first(f"With transformers 5.2.0. // {error}").problem == "transformers-too-new"


def test_a_stated_version_outranks_this_environments():
    error = "ImportError: cannot import name 'SlidingWindowCache' from 'transformers.cache_utils'"
    found = first(f"With transformers 4.36.0. // {error}", HOSTS["server"], environment(transformers="5.2.0"))
    assert found.problem == "transformers-too-old"


def test_a_report_of_windows_is_not_confirmed_on_linux():
    found = first("On Windows 11. // AssertionError: Torch not compiled with CUDA enabled", HOSTS["server"])
    assert found.confirmed is None
