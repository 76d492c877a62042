"""A model in other runtimes."""

from pathlib import Path

import numpy as np

from wattveil.api.arguments import Json, Overrides, PathLike, require_extra, resolve
from wattveil_edge.learning.site_folder import OWN_REPRESENTATION, WITH_HEAD
from wattveil_edge.tasks.registry import task_named
from wattveil_export.c_source import takes_readings
from wattveil_export.exporting import FORMATS, Export, calibrated_on_real_rows
from wattveil_export.task_export import EXPORTS
from wattveil_firmware_sim.microcontroller import run_on_m4
from wattveil_firmware_sim.sample_inputs import made_up_inputs, real_inputs
from wattveil_firmware_sim.task_data import SYNTHETIC_DATA
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel
from wattveil_protocol.storage.files import make_folder, write_file
from wattveil_protocol.storage.model_file import load_model

_FIRMWARE_ROWS, _MAX_DAYS, _MIN_CALIBRATION_ROWS = 50, 10_000, 500


def export(
    model: PathLike,
    out: PathLike | None = None,
    *,
    format: str = "onnx",
    head_only: bool = False,
    calibrate: PathLike | None = None,
    study: PathLike | None = None,
    settings: Overrides | None = None,
) -> Json:
    """Write a model as onnx, tflite, tflite-int8, c or c-int8, once it has run there and agreed with numpy.

    `out` is a file with the format's suffix, or else a folder; by default it lies beside the model. With
    `calibrate`, int8 ranges come from that data, and the file is outside the guarantee.
    """
    if format not in FORMATS:
        raise InputError(f"there is no format {format!r}: choose from {', '.join(FORMATS)}")
    if calibrate and not format.endswith("int8"):
        raise InputError("only tflite-int8 and c-int8 are calibrated: leave out --calibrate")
    if (study or settings) and not calibrate:
        raise InputError("settings only say how to read the data of --calibrate: leave them out")
    if FORMATS[format] != ".c":
        require_extra("export")
    loaded, path = _finished(Path(model)), _destination(Path(model), out, format, head_only)
    if calibrate:
        inputs = real_inputs(
            loaded, Path(calibrate), resolve(loaded.task, None, study, settings, "export").data
        )
        if len(inputs[0]) < _MIN_CALIBRATION_ROWS:
            raise InputError(
                f"{calibrate} gives {len(inputs[0])} rows, and ranges need at least {_MIN_CALIBRATION_ROWS}"
            )
        loaded = calibrated_on_real_rows(loaded)
    else:
        inputs = made_up_inputs(loaded)
    made = Export(loaded, format, inputs, head_only=head_only)
    files, differences = made.files(path)
    make_folder(path.parent)
    for each, content in files.items():
        write_file(each, content)
    unshared = (
        "this site trained a representation of its own, so this head fits only that of this model's whole "
        "export"
    )
    if Path(model).with_name(WITH_HEAD).exists():
        unshared += f". For a head on the shared representation, export {WITH_HEAD} from the same folder"
    return {
        "format": format,
        "files": {str(each): len(content) for each, content in files.items()},
        "inputs": made.description.inputs,
        "outputs": made.description.outputs,
        "checked_rows": len(inputs[0]),
        "checked_on": "real rows" if calibrate else "synthetic rows",
        **differences,
        "guarantee": loaded.guarantee.statement,
        "warnings": [unshared] if head_only and loaded.constants.get(OWN_REPRESENTATION) else [],
    }


def firmware(model: PathLike, *, format: str = "c-int8", days: int = 1034) -> Json:
    """Build a model's C for a Cortex-M4, run it under QEMU on synthetic rows, and compare it with numpy.

    The result has figures for the `network` and, for theft, for all the way `from_readings` of `days` days.
    """
    if FORMATS.get(format) != ".c" or not 1 <= days <= _MAX_DAYS:
        raise InputError(f"firmware takes the format c or c-int8, and 1 to {_MAX_DAYS:,} days")
    loaded = _finished(Path(model))
    made = Export(loaded, format, made_up_inputs(loaded))
    c, inputs = made.c("model"), [each[:_FIRMWARE_ROWS] for each in made.inputs]
    runs = {"network": (run_on_m4(c, np.hstack(inputs)), inputs)}
    if takes_readings(made.description) and (daily_readings := SYNTHETIC_DATA[loaded.task].daily_readings):
        kwh, first_weekday, features = daily_readings(_FIRMWARE_ROWS // 5, days)
        runs["from_readings"] = run_on_m4(c, kwh, first_weekday), [features]
    return {"format": format, "days": days, "measured_on": "QEMU's mps2-an386, not a real board"} | {
        name: {
            "flash_bytes": ran.flash_bytes,
            "ram_bytes": ran.ram_bytes,
            "instructions": int(ran.answers.instructions.sum(axis=1).max()),
            **made.compared(ran.answers.outputs, given),
        }
        for name, (ran, given) in runs.items()
    }


def _finished(path: Path) -> DenseModel:
    if path.suffix.lower() in FORMATS.values():
        raise InputError(f"{path} is already an export: give the model.npz that it came from")
    model = load_model(path)
    if model.task not in EXPORTS:
        raise InputError(f"{path} is for the task {model.task}: only {' and '.join(EXPORTS)} can be exported")
    task_named(model.task_key).check_model(model, str(path))
    return model


def _destination(model: Path, out: PathLike | None, kind: str, head_only: bool) -> Path:
    path, suffix = Path(out or model.parent), FORMATS[kind]
    if path.suffix.lower() in {*FORMATS.values(), ".npz", ".h"} - {suffix} and not path.is_dir():
        raise InputError(f"a file of the format {kind} ends in {suffix}: change --out or --format")
    if path.suffix.lower() != suffix or path.is_dir():
        path /= model.stem + "-head" * head_only + "-int8" * kind.endswith("int8") + suffix
    for taken in filter(Path.exists, [path, *[path.with_suffix(".h")] * (suffix == ".c")]):
        raise InputError(
            f"{taken} already exists, and nothing is ever overwritten: remove it, or change --out"
        )
    return path
