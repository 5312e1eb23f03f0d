"""Trouble with no error: the GPU is idle, it is slow, the output is garbage, it hangs, it dies."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from doctor.data import load
from doctor.facts.finding import Finding, Remedy
from doctor.problems.case import Case
from doctor.problems.gpu.faults import blocking_fault
from doctor.problems.gpu.unused import unsuitable_torch
from doctor.problems.problem import Problem
from doctor.problems.steps import Trouble

if TYPE_CHECKING:
    from doctor.data import SymptomsSymptomsRow


def symptom(case: Case) -> Finding | None:
    """From the user's own words, or a runner's log. The steps are guesses, so its severity is "info"."""
    trouble, table = Trouble(case), load("symptoms")
    if not ((first := next(_seen(trouble), None)) and trouble.about):
        return None  # these are ordinary words, so the text must also be about running a model
    row, evidence = first
    if row["problem"] in ("gpu-not-used", "slow-generation") and (fault := _fault_here(case, trouble.about)):
        return replace(fault, evidence=evidence, confirmed=True)
    steps = trouble.steps(row["steps"], table["most_steps"])
    fix = "\n".join(["Try these in order.", *(f"{at}. {step}" for at, step in enumerate(steps, 1))])
    return case.finding(row.get("summary"), fix, problem=row["problem"], severity="info", evidence=evidence)


def _seen(trouble: Trouble) -> Iterator[tuple[SymptomsSymptomsRow, str]]:
    """Each symptom with the words that show it, the surest first."""
    rows, said = load("symptoms")["symptoms"], trouble.said
    for row in rows:
        for end in (found.end() for sign in row["signs"] if (found := re.search(sign, trouble.text))):
            yield row, said[:end].rpartition("\n")[2][-200:] + said[end:].partition("\n")[0][:100]
    sentences = trouble.case.log.account.plain_sentences
    written = next(filter(None, trouble.case.log.lines), "").strip()[:300]
    for row in rows:
        if any(re.search(sign, sentence) for sign in row["signs"] for sentence in sentences):
            yield row, written
    for row in rows:
        for cue, sentence in product(row.get("cues", ()), sentences):
            if all(re.search(rf"\b(?:{words})", sentence) for words in cue):
                yield row, written


def weights_left_out(output: str) -> tuple[Finding, ...]:
    """transformers only warns of this, so a program can end well and still give nonsense."""
    said = (line for line in output.splitlines() if re.search(r"(?:are|were) newly initialized", line))
    if (line := next(said, None)) is None:
        return ()
    summary = "Some of the model's weights did not come from its files, so its answers may be nonsense."
    advice = (
        "That is normal for a new layer that you are about to train. Otherwise read its answers, and if they "
        "are wrong, use the release of transformers that the model's page names."
    )
    return (Finding("garbled-output", "warning", summary, Remedy(advice), evidence=line.strip()[:200]),)


def _fault_here(case: Case, about: set[str]) -> Finding | None:
    """What the machine shows that would keep a card idle."""
    host = case.host
    if not host:
        return None
    blocked = [blocking_fault(host, gpu.vendor) for gpu in host.gpus if gpu.vendor in ("nvidia", "amd")]
    if blocked and all(blocked):
        return blocked[0]
    uses_torch = case.environment and not about & {"ollama", "llama.cpp"}
    if uses_torch and (unfit := unsuitable_torch(case)):
        return replace(unfit, severity="error")
    if host.gpus or "gpus" in host.unknown or "gpu" not in about:
        return None
    return case.finding(
        "No GPU is to be seen on this machine, so models run on its CPU.",
        "In a container, add `--gpus all`; in a virtual machine, pass the card through. With no card, a "
        "small GGUF model is the fastest: `llmdoctor model NAME` gives its speed.",
        problem="gpu-not-used",
    )


PROBLEMS = [
    Problem(
        "gpu-not-used",
        "The model runs on the CPU, and the GPU is idle.",
        "Most programs fall back to the CPU without an error: when their build has no GPU support, when the "
        "driver does not answer, or when nobody asked for the GPU.",
        "Run `llmdoctor check`. Then install the program's build for your card, and tell it to use the card.",
    ),
    Problem(
        "slow-generation",
        "The model runs far more slowly than it should.",
        "The usual reason is that the model and its context do not fit on the card, so that part of it runs "
        "on the CPU or from disk.",
        "Use a smaller model or a shorter context. `llmdoctor model NAME` says what fits, and how fast.",
    ),
    Problem(
        "garbled-output",
        "The model runs, but what it writes is wrong.",
        "A wrong chat template, too short a context, numbers that overflow in 16 bits, a damaged file and a "
        "faulty GPU kernel all give nonsense in place of an error.",
        "Use the model's own chat template. Then run it on the CPU: if that cures it, upgrade the program.",
    ),
    Problem(
        "program-hangs",
        "The program stops making progress, with no error.",
        "It may be waiting for a download, a lock or another card, or be swapping.",
        "Press Ctrl+C, and give explain the traceback, which shows where it waits.",
    ),
    Problem(
        "program-crashes",
        "The program dies, and does not say why.",
        "The system ends a program that runs out of memory, and compiled code can crash without a traceback.",
        "Run it with `llmdoctor explain -- COMMAND`, which sees how it ends.",
    ),
]
