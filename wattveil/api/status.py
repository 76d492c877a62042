"""The state of a study, a gateway or a custodian."""

from pathlib import Path

from wattveil.api.arguments import PathLike
from wattveil.api.results import returns_json
from wattveil_edge.custodian.service import is_custodian
from wattveil_edge.views.custodian import CustodianView, view_custodian
from wattveil_edge.views.gateway import GatewayView, view_gateway
from wattveil_protocol.storage.enrolment import ENROLMENT, IDENTITY
from wattveil_server.views.status import StudyStatus, study_status


@returns_json
def status(folder: PathLike) -> StudyStatus | GatewayView | CustodianView:
    """Progress, devices, budget and the last error. It can be asked at any time, and changes nothing."""
    path = Path(folder)
    if is_custodian(path):
        return view_custodian(path)
    is_gateway = (path / ENROLMENT).exists() or (path / IDENTITY).exists()
    return view_gateway(path) if is_gateway else study_status(path)
