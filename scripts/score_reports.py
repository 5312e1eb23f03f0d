"""Scores `explain` on public reports, by whether its first remedy holds a word of what cured each.

    python3 scripts/run.py python scripts/score_reports.py [--all]

Each line of scripts/cases/reports.jsonl has a report's source, the situation by which it was found, its
telling lines, and model-made labels: the cure in a sentence, words that a right remedy holds, and words that
only a wrong one would. Words are a rough test, so the misses, or with --all every answer, are printed to be
read. `judged`, where a line has it, is a model's verdict on the first, untuned answer, and `at_first_step`
says that no later step was needed. docs/figures.md counts the last batch, and gives the rule for judging.
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import doctor

REPORTS = Path(__file__).with_name("cases") / "reports.jsonl"


def first_remedy(answer: dict[str, Any]) -> tuple[str, str]:
    """The first advice that is printed, and what kind it is."""
    if not answer["findings"]:
        return " ".join(answer.get("to_try", ())), "things to try"
    first = answer["findings"][0]
    remedy = " ".join([first["remedy"]["summary"], *first["remedy"]["commands"], *first["remedy"]["code"]])
    return remedy, "a possibility" if first["severity"] == "info" else "a named cause"


def outcome(report: dict[str, Any], answer: dict[str, Any]) -> str:
    if not report["cure"]:  # no change to the environment would help
        faults = (found["problem"] for found in answer["findings"] if found["severity"] != "info")
        return "false alarm" if set(faults) - {"not-environment"} else "rightly blames nothing"
    remedy, kind = first_remedy(answer)
    if not remedy:
        return "no answer"
    said = f"{remedy} {json.dumps(remedy, ensure_ascii=False)}".lower()  # some labels double a backslash
    if any(word in said for word in report["avoid"]):
        return f"wrong, as {kind}"
    return f"cure, as {kind}" if any(word in said for word in report["cure"]) else "other remedy"


def main(every: bool) -> None:
    tally: Counter[str] = Counter()
    for line in REPORTS.read_text(encoding="utf-8").splitlines():
        report = json.loads(line)
        answer = doctor.explain(report["text"] + "\n", text_only=True).to_dict()
        result = outcome(report, answer)
        tally[f"batch {report['batch']}, {result}"] += 1
        if every or not result.startswith(("cure", "rightly")):
            print(
                f"{report['name']}: {result}\n  cured by: {report['cured_by']}\n  {first_remedy(answer)[0]}"
            )
    print("\n".join(f"{result}: {count}" for result, count in sorted(tally.items())))


if __name__ == "__main__":
    main("--all" in sys.argv)
