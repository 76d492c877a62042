"""Training on data that may be pooled."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wattveil.api.arguments import (
    Overrides,
    PathLike,
    Progress,
    require_extra,
    resolve,
    silent,
    with_files,
)
from wattveil.api.results import returns_json
from wattveil_edge.learning.data_folder import SiteReader, find_files, read_files, read_sites
from wattveil_edge.learning.local_training import with_head
from wattveil_edge.learning.metric_figures import MetricFigures, describe_metrics
from wattveil_edge.learning.site_folder import as_private, write_site
from wattveil_edge.learning.task import Histories, Metrics, SiteModel, Split, TaskPlugin
from wattveil_edge.tasks.registry import TASKS
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Guarantee
from wattveil_protocol.randomness import seeded_randomness
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.storage.files import make_folder
from wattveil_protocol.storage.model_file import save_model


@dataclass(frozen=True)
class TrainedModel:
    """What `train` wrote: the file of the `model`, and those of the `sites`' own."""

    task: str
    model: str
    sites: list[str]
    rows: int
    metrics: MetricFigures | None
    guarantee: str
    seconds: float


@returns_json
def train(
    data: PathLike,
    out: PathLike,
    *,
    task: str | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
    weather: PathLike | None = None,
    holidays: PathLike | None = None,
    progress: Progress = silent,
) -> TrainedModel:
    """Train in torch on a file or a folder, with no privacy, and write the model to the new file `out`.

    For a folder of buildings, each one's model with its residual head goes to `sites/NAME/` beside it.
    For load, a single meter trains its own model as a gateway would, which needs no torch.
    """
    started, source, path = time.monotonic(), Path(data), Path(out)
    resolved = resolve(task, preset, study, with_files(settings, weather, holidays), "train")
    plugin, sites = TASKS[resolved.task_key], path.parent / "sites"
    personal = source.is_dir() and resolved.site.residual_head and plugin.histories
    for taken in (each for each in (path, *[sites] * bool(personal)) if each.exists()):
        raise InputError(
            f"{taken} already exists, and nothing is ever overwritten: give --out in another folder"
        )
    progress(f"reading {source.name}")
    files = find_files(source, plugin) if source.is_dir() else {source.name: source}
    if not files:
        raise InputError(f"{source} holds no CSV file")
    resolved = replace(
        resolved,
        site=replace(resolved.site, residual_head=bool(personal)),
        cold_start=replace(resolved.cold_start, least_days=0),
    )
    if isinstance(plugin, SiteReader):
        datasets = read_sites(source, plugin, resolved)
    else:
        require_extra("server")
        datasets = read_files(files, plugin, resolved)
    plugin.check_learnable(datasets, source, resolved)
    splits = {name: plugin.split(each.where(each.usable), resolved) for name, each in datasets.items()}
    heads: dict[str, Floats] = {}
    if isinstance(plugin, SiteReader) and plugin.histories and len(splits) == 1:
        trained, metrics = _train_alone(plugin, plugin.histories, next(iter(splits.values())), resolved)
    else:
        require_extra("server")
        from wattveil_server.pooled import train_pooled

        pooled = train_pooled(plugin, splits, resolved, progress)
        trained, heads, metrics = pooled.model, pooled.heads, pooled.metrics
    make_folder(path.parent)
    save_model(trained, path)
    for name, head in heads.items():
        model = as_private(replace(trained, weights=with_head(trained.weights, head)))
        tested = plugin.histories.errors(model, splits[name].held_out, resolved) if plugin.histories else {}
        write_site(SiteModel(model, {"choice": "head", "test": {"site": tested}}), sites / name)
    return TrainedModel(
        task=resolved.task,
        model=str(path),
        sites=[str(sites / name / "model.npz") for name in heads],
        rows=sum(len(split.training.ids) for split in splits.values()),
        metrics=describe_metrics(metrics),
        guarantee=trained.guarantee.statement,
        seconds=round(time.monotonic() - started, 2),
    )


def _train_alone(
    task: TaskPlugin, histories: Histories, split: Split, settings: Settings
) -> tuple[DenseModel, Metrics | None]:
    """The model that a site has without joining a study."""
    guarantee = Guarantee(None, settings.privacy.delta, settings.privacy.unit, "none", "")
    start = task.first_model(split.training.schema, settings, guarantee)
    settings = replace(settings, site=replace(settings.site, candidates=("alone",)))
    stream = seeded_randomness(settings.seed, "alone")("site")
    site = histories.site_model(start, np.zeros(start.head_size, np.float32), split, settings, stream)
    skill = site.account["test"]["site"]["skill"] if site.account["test"] else math.nan
    return site.model, None if math.isnan(skill) else Metrics("exact", {"mean_skill": skill}, {})
