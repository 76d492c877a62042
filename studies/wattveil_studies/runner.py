"""A whole study: fix its plan in a folder, run what is missing, and write the results."""

import functools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from wattveil_edge.readings.tables.output import as_text, write_csv
from wattveil_protocol.as_json import to_json
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.simulation import Attack
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.storage.files import replacing, write_file
from wattveil_protocol.storage.lock import locked
from wattveil_server.study.papers.estimates import ESTIMATES
from wattveil_studies import plots
from wattveil_studies.declaration import digest, job_key, preregister
from wattveil_studies.plan import Arm, StudyPlan, load_plan
from wattveil_studies.results import (
    ExperimentResult,
    JudgedCriterion,
    Measures,
    attack_impact,
    judge,
    mean_over_seeds,
)
from wattveil_studies.sweep import Result, Workers, sweep
from wattveil_studies.task_study import TaskStudy
from wattveil_studies.tasks import TASK_STUDIES


@dataclass(frozen=True)
class Request:
    """Which plan to run, on what data, and where to write."""

    plan: Path
    data: Path
    out: Path
    overrides: Mapping[str, object]
    quick: bool


def run_experiment(request: Request, workers: Workers, progress: Callable[[str], None]) -> ExperimentResult:
    """Runs what is missing of a plan, and writes and returns its results."""
    plan, out = load_plan(request.plan, request.overrides, quick=request.quick), request.out
    task_study = task_study_of(plan, request.plan)
    terms = {"plan": digest(request.plan), "quick": request.quick, "settings": dict(request.overrides)}
    preregister(out, task_study.files(request.data), terms)
    write_file(out / "plan.toml", request.plan.read_bytes())
    jobs: dict[str, Callable[[], Result]] = {}

    def key_of(arm: Arm, settings: Settings) -> str:
        setup = replace(arm.setup, accountant="")  # It changes no training.
        key = job_key(setup, settings)
        jobs[key] = functools.partial(task_study.run_arm, request.data.resolve(), setup, settings)
        return key

    keys = {
        (arm.name, seed): [key_of(arm, each) for each in _with_its_match(replace(arm.settings, seed=seed))]
        for arm in plan.arms
        for seed in plan.seeds
    }
    with locked(out, f"another study is running in {out}: stop it first"):
        results = sweep(jobs, out / "runs", workers, progress)
        runs = {
            (arm.name, seed): _measures(arm, *(results[key] for key in keys[arm.name, seed]))
            for arm in plan.arms
            for seed in plan.seeds
        }
        firsts = {arm.name: results[keys[arm.name, plan.seeds[0]][0]]["curves"] for arm in plan.arms}
        curves = {name: curve for name, each in firsts.items() if (curve := each.get(task_study.curve))}
        write_file(out / "curves.svg", plots.plot_curves(curves, task_study.curve))
        stopped = {run: why for run, each in keys.items() if (why := results[each[0]]["stopped"])}
        return _write(request, plan, task_study, runs, stopped)


def task_study_of(plan: StudyPlan, path: Path) -> TaskStudy:
    """The study of the plan's task. It raises if the plan names anything that this does not measure."""
    if len(tasks := {arm.settings.task for arm in plan.arms}) > 1 or not tasks <= TASK_STUDIES.keys():
        raise InputError(f"{path}: the arms must all be of one task: {' or '.join(TASK_STUDIES)}")
    task_study = TASK_STUDIES[tasks.pop()]
    named = {*(each.measure for each in plan.criteria), *plan.show, plan.frontier or task_study.goal}
    for name in named.union(*plan.quoted.values()) - set(task_study.measures):
        raise InputError(f"{path}: {name!r} is not measured: choose from {', '.join(task_study.measures)}")
    for name in {arm.setup.accountant for arm in plan.arms} - {"", *ESTIMATES}:
        raise InputError(f"{path}: there is no accountant {name!r}: choose from {', '.join(ESTIMATES)}")
    return task_study


def _measures(arm: Arm, own: Result, match: Result | None = None) -> Measures:
    measures: Measures = dict(own["measures"])
    if match and "mae_w" in own["curves"]:
        measures |= attack_impact(own, match, arm.settings.attack, arm.setup.tolerance)
    if arm.setup.accountant:
        measures["epsilon_paper_estimate"] = own.get("estimates", {}).get(arm.setup.accountant)
    return measures


def _with_its_match(settings: Settings) -> list[Settings]:
    """An attacked run is held against one that differs in nothing else."""
    attack = settings.attack
    calm = replace(settings, attack=Attack(first_round=attack.first_round, last_round=attack.last_round))
    return [calm] if attack.kind == "none" else [settings, calm]


def _with_infinite_epsilon(measures: Measures) -> Measures:
    """A study that ran with no guarantee, which JSON can only show as null."""
    is_unbounded = measures.get("training_rounds") and measures.get("epsilon") is None
    return {**measures, "epsilon": math.inf} if is_unbounded else measures


def _write(
    request: Request,
    plan: StudyPlan,
    task_study: TaskStudy,
    runs: Mapping[tuple[str, int], Measures],
    stopped: Mapping[tuple[str, int], str],
) -> ExperimentResult:
    out, reasons = request.out, {name: why for (name, _), why in stopped.items()}
    table = {arm.name: mean_over_seeds([runs[arm.name, seed] for seed in plan.seeds]) for arm in plan.arms}
    for name, figures in plan.quoted.items():
        table[name] = {**table.get(name, {}), **figures}
    rows = {(name, "mean"): each for name, each in table.items()} | {
        (name, str(seed)): each for (name, seed), each in runs.items()
    }
    columns = [
        name
        for name in task_study.measures
        if name in (*plan.show, *task_study.plotted)
        or any(each.get(name) is not None for each in rows.values())
    ]
    with replacing(out / "results.csv", text=True) as file:
        write_csv(file, [["arm", "seed", *columns, "stopped"]])
        for (name, seed), each in rows.items():
            why = reasons.get(name, "") if seed == "mean" else stopped.get((name, int(seed)), "")
            known = _with_infinite_epsilon(each)
            cells = ("" if known.get(column) is None else f"{known[column]:.6g}" for column in columns)
            write_csv(file, [[as_text(name), seed, *cells, as_text(why)]])
    plotted = dict.fromkeys([*task_study.plotted, *(plan.show or (plan.criteria[0].measure,))])
    shown = {name: _with_infinite_epsilon(each) for name, each in table.items()}
    write_file(out / "results.svg", plots.plot_measures(shown, list(plotted)))
    if plan.frontier:
        write_file(out / "frontier.svg", plots.plot_frontier(table, plan.frontier))
    verdicts, floor_w = [], task_study.mape_floor_w
    for criterion in plan.criteria:
        checks = [arm.name for arm in plan.arms if arm.varies in criterion.arms]
        sensitivity = judge(criterion, table, checks, reasons) if checks else None
        verdicts.append(
            JudgedCriterion(criterion, judge(criterion, table, criterion.arms, reasons), sensitivity)
        )
    result = ExperimentResult(
        question=plan.question,
        quick=request.quick,
        seeds=list(plan.seeds),
        mape_floor_w=sorted({floor_w(arm.settings) for arm in plan.arms if floor_w and "mape" in columns}),
        met=all(each.verdict.met for each in verdicts),
        criteria=verdicts,
        stopped=reasons,
        show=list(plan.show),
        arms={name: {column: each.get(column) for column in columns} for name, each in table.items()},
        folder=str(out),
    )
    text = json.dumps(to_json(result), indent=2, ensure_ascii=False, allow_nan=False)
    write_file(out / "result.json", text + "\n")
    return result
