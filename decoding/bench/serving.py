"""What to run in production. assets/report/serving.json says which engine serves which method, and how."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any

from decoding.bench.curve import method_of
from decoding.bench.report import Report
from decoding.files import ASSETS
from decoding.trace.records import Lane


@dataclass(frozen=True)
class Recipe:
    engine: str
    version: str
    command: str  # for a POSIX shell
    notes: list[str]


@dataclass(frozen=True)
class Advice:
    summary: str
    recipes: list[Recipe] = field(default_factory=list)


def advise(report: Report) -> Advice:
    """How to serve the fastest lane that an engine can serve, if that lane clearly beats the baseline."""
    if not (baseline := report.baseline):
        return Advice("No configuration: without the baseline, nothing shows that speculation pays.")
    if report.verdict.kind == "open":
        return Advice("No configuration: this benchmark doesn't show that speculation pays.")
    if report.verdict.kind == "baseline":
        return Advice("No configuration: serve the target alone.")
    lanes = {lane.id: lane for lane in report.lanes}
    chosen, unserved, reasons = None, [], []
    for lane in (lanes[id_] for id_ in report.decoding.order):
        speedup = report.decoding.ratio(lane.id, baseline)
        if lane.baseline or not speedup.is_lead:
            continue
        if report.end_to_end.ratio(lane.id, baseline).value <= 1:
            reasons.append(f"{lane.label} gains nothing once the prompt's reading is counted.")
        elif lane.method not in _table()["methods"]:
            unserved.append(lane.label)
        elif (draft := report.runs[0].environment.models.get(_role(lane))) and draft.adapter:
            reasons.append(f"{lane.label} can't be served from an adapter: train a whole draft with adapt --full.")
        else:
            chosen = lane
            break
    if unserved:
        reasons.insert(0, f"No engine serves {' or '.join(unserved)}.")
    if chosen is None:
        return Advice(" ".join([*reasons, "No configuration: no lane that an engine can serve beats the baseline."]))
    serve = f"Serve {chosen.label}, which decodes {speedup.value:.2f}× as fast as the baseline here."
    check = "Each engine has its own kernels and rules, so measure it there too."
    return Advice(" ".join([*reasons, serve, check]), _recipes(report, chosen))


def _recipes(report: Report, lane: Lane) -> list[Recipe]:
    table, models, role = _table(), report.runs[0].environment.models, _role(lane)
    names = {"target": models["target"].id} | ({"draft": models[role].id} if role in models else {})
    values = lane.options | {key: f"./{name}" if name.startswith("-") else name for key, name in names.items()}
    sizes = report.about.vocabularies
    found = []
    for name, recipe in table["methods"][lane.method].items():
        engine = table["engines"][name]
        notes = [engine["note"]] if "note" in engine else []
        notes += [caveat for option, caveat in recipe.get("caveats", {}).items() if lane.options.get(option)]
        if engine.get("equal_vocabularies") and role in sizes and sizes[role] != sizes.get("target"):
            notes.append("It wants equal vocabulary sizes, and these two models pad theirs differently.")
        steps = [
            f"printf '%s\\n' {_word(content, values)} > {shlex.quote(file)}"
            for file, content in recipe.get("files", {}).items()
        ]
        steps.append(" ".join(_word(word, values) for word in recipe["command"]))
        found.append(Recipe(name, engine["version"], "\n".join(steps), notes))
    return found


def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads((ASSETS / "report" / "serving.json").read_bytes())
    return table


def _role(lane: Lane) -> str:
    method = method_of(lane)
    return (method.drafts_with if method else None) or ""


def _word(template: Any, values: dict[str, Any]) -> str:
    """One quoted word of a command. A list holds the lines of a script, and an object becomes JSON."""
    filled = _fill(template, values)
    return shlex.quote(
        "\n".join(filled) if isinstance(filled, list) else filled if isinstance(filled, str) else json.dumps(filled)
    )


def _fill(template: Any, values: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _fill(value, values) for key, value in template.items()}
    return values[template[1:]] if isinstance(template, str) and template.startswith("$") else template
