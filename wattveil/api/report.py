"""The report of a study or of a device."""

from pathlib import Path

from wattveil.api.arguments import Json, PathLike
from wattveil_edge.custodian.service import is_custodian
from wattveil_edge.gateway.report import device_report
from wattveil_hw_profiles.study_model import model_study
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.enrolment import ENROLMENT
from wattveil_protocol.storage.files import write_file
from wattveil_server.views.page import study_report
from wattveil_server.views.status import study_status
from wattveil_server.views.study import read_study


def report(folder: PathLike, out: PathLike | None = None) -> Json:
    """Write one HTML file on a study, finished or not, or on a device.

    By default it is `folder`/report.html.
    """
    source, path = Path(folder), Path(out) if out else Path(folder, "report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report's name ends in .html, and {path} does not: change --out")
    if is_custodian(source):
        raise InputError(f"{source} is a custodian's folder, which has no report: see `wattveil status`")
    if is_private := (source / ENROLMENT).exists():
        content = device_report(source)
    else:
        study = read_study(source)
        gateways = study_status(source)["gateways"] if (source / "fleet").exists() else ()
        content, is_private = study_report(study, model_study(study), gateways), bool(study.sites)
    write_file(path, content, private=is_private)
    return {"report": str(path), "bytes": len(content.encode())}
