"""The one place that chooses a study's secure sum."""

from wattveil_protocol.settings.privacy import Privacy
from wattveil_protocol.sums.base import SumScheme
from wattveil_protocol.sums.custodian import CustodianScheme
from wattveil_protocol.sums.pairwise import PairwiseScheme


def sum_scheme(privacy: Privacy) -> SumScheme:
    """The secure sum that this noise mode needs."""
    return CustodianScheme() if privacy.noise == "custodian" else PairwiseScheme()
