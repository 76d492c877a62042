"""Training on data that may be pooled."""

import time
from dataclasses import replace
from pathlib import Path

from wattveil._arguments import Json, Overrides, PathLike, Progress, require_extra, resolve, silent
from wattveil_edge.learning.data_folder import find_files, read_files
from wattveil_edge.learning.local_training import with_head
from wattveil_edge.learning.site_folder import as_private, write_site
from wattveil_edge.learning.task import SiteModel
from wattveil_edge.tasks.registry import TASKS
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.files import make_folder
from wattveil_protocol.storage.model_file import save_model
from wattveil_server.report.summary import describe_metrics


def train(
    data: PathLike,
    out: PathLike,
    *,
    task: str | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
    progress: Progress = silent,
) -> Json:
    """Train in torch on a file or a folder, with no privacy, and write the model to the new file `out`.

    For a folder of buildings, each one's model with its residual head goes to `sites/NAME/` beside it.
    """
    started, source, path = time.monotonic(), Path(data), Path(out)
    resolved = resolve(task, preset, study, settings)
    plugin, sites = TASKS[resolved.task_key], path.parent / "sites"
    personal = source.is_dir() and resolved.site.residual_head and plugin.histories
    for taken in (each for each in (path, *[sites] * bool(personal)) if each.exists()):
        raise InputError(
            f"{taken} already exists, and nothing is ever overwritten: give --out in another folder"
        )
    require_extra("server")
    progress(f"reading {source.name}")
    files = find_files(source, plugin) if source.is_dir() else {source.name: source}
    if not files:
        raise InputError(f"{source} holds no CSV file")
    resolved = replace(
        resolved,
        site=replace(resolved.site, residual_head=bool(personal)),
        cold_start=replace(resolved.cold_start, least_days=0),
    )
    datasets = read_files(files, plugin, resolved)
    plugin.check_learnable(datasets, source, resolved)
    splits = {name: plugin.split(each.where(each.usable), resolved) for name, each in datasets.items()}
    from wattveil_server.pooled import train_pooled

    pooled = train_pooled(plugin, splits, resolved, progress)
    make_folder(path.parent)
    save_model(pooled.model, path)
    for name, head in pooled.heads.items():
        model = as_private(replace(pooled.model, weights=with_head(pooled.model.weights, head)))
        tested = plugin.histories.errors(model, splits[name].held_out, resolved) if plugin.histories else {}
        write_site(SiteModel(model, {"choice": "head", "test": {"site": tested}}), sites / name)
    return {
        "task": resolved.task,
        "model": str(path),
        "sites": [str(sites / name / "model.npz") for name in pooled.heads],
        "rows": sum(len(split.training.ids) for split in splits.values()),
        "metrics": describe_metrics(pooled.metrics),
        "guarantee": pooled.model.guarantee.statement,
        "seconds": round(time.monotonic() - started, 2),
    }
