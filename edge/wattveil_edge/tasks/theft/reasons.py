"""Why a household's score is high: the statistics that raise it most, in words."""

from collections.abc import Callable

import numpy as np

from wattveil_edge.tasks.theft.inputs import feature_names
from wattveil_protocol.arrays import Doubles, Floats
from wattveil_protocol.model import DenseModel

REASONS = 3
# How near to the fleet's mean, in its deviations, a value is no longer called high or low.
_USUAL = 0.25
_WORDS = {
    "mean_level": "mean daily use",
    "median_level": "median daily use",
    "lowest_level": "use on its lowest day",
    "high_level": "use on its high days",
    "peak_level": "use on its highest day",
    "lowest_active_level": "lowest use above zero",
    "first_week_level": "use in its first week",
    "last_week_level": "use in its last week",
    "deviation": "spread of daily use",
    "daily_change": "change from day to day",
    "largest_daily_drop": "largest drop in one day",
    "lasting_drop": "lasting drop in use",
    "lasting_rise": "lasting rise in use",
    "relative_deviation": "spread of use for its level",
    "active_deviation": "spread of use on days above zero",
    "active_daily_change": "change between days above zero",
    "active_roughness": "jumpiness of use",
    "relative_peak": "peak for its level",
    "skew": "excess of its mean over its median",
    "zero_share": "share of days with no use",
    "trickle_share": "share of days under 0.5 kWh",
    "dip_share": "share of days far below its usual",
    "flat_share": "share of days that repeat the day before",
    "whole_number_share": "share of readings in whole kWh",
    "whole_tenth_share": "share of readings in whole tenths",
    "repeated_value_share": "share of readings that recur",
    "zero_switch_share": "switching between use and none",
    "longest_zero_run_share": "longest run of no use",
    "leading_zero_share": "run of no use at its start",
    "trailing_zero_share": "run of no use at its end",
    "correlation_1_day": "likeness to the day before",
    "correlation_2_days": "likeness to two days before",
    "correlation_7_days": "weekly rhythm",
    "correlation_28_days": "four-weekly rhythm",
    "correlation_364_days": "yearly rhythm",
    "weekend_contrast": "weekend use against weekdays",
    "late_contrast": "later use against earlier",
    "span_days": "length of its record",
    "gap_share": "share of days not read",
    "gap_start_share": "number of gaps",
    "longest_gap_days": "longest gap",
    "monthly_deviation": "spread between months",
    "monthly_change": "change from month to month",
    "largest_monthly_drop": "largest drop in a month",
    "largest_monthly_rise": "largest rise in a month",
    "quietest_month_shortfall": "shortfall of its quietest month",
    "last_month_contrast": "last month against its mean",
    "yearly_contrast": "use against a year before",
    "yearly_change": "change from year to year",
}


def reasons_for(model: DenseModel, features: Floats, score: Callable[[Floats], Doubles]) -> list[list[str]]:
    """Each row's reasons, the strongest first.

    Each statistic, with its bins, is set to the fleet's mean in turn. The score's fall is its part.
    """
    names = feature_names(model.schema)
    owners = [name if name in model.schema.columns else name.rpartition("_bin_")[0] or name for name in names]
    statistics, own, falls = list(dict.fromkeys(owners)), score(features), []
    for statistic in statistics:
        falls.append(own - score(np.where([each == statistic for each in owners], model.centre, features)))
    found = []
    for row, scaled in zip(np.array(falls).T, model.scaled(features), strict=True):
        chosen = [statistics[at] for at in np.argsort(-row, kind="stable")[:REASONS] if row[at] > 0]
        found.append([_in_words(name, float(scaled[names.index(name)]), model) for name in chosen])
    return found


def _in_words(name: str, deviations: float, model: DenseModel) -> str:
    level = "high" if deviations > _USUAL else "low" if deviations < -_USUAL else "middling"
    return f"{level} {name if model.schema.columns else _WORDS[name]}"
