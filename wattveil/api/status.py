"""The state of a study, a device or a custodian."""

from pathlib import Path

from wattveil.api.arguments import Json, PathLike
from wattveil_edge.custodian.service import custodian_status, is_custodian
from wattveil_edge.gateway.status import device_status
from wattveil_protocol.storage.enrolment import ENROLMENT, IDENTITY
from wattveil_server.views.status import study_status


def status(folder: PathLike) -> Json:
    """Progress, devices, budget and the last error. It can be asked at any time, and changes nothing."""
    path = Path(folder)
    if is_custodian(path):
        return custodian_status(path)
    is_device = (path / ENROLMENT).exists() or (path / IDENTITY).exists()
    return device_status(path) if is_device else study_status(path)
