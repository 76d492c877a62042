"""The network's inputs, from daily readings or from a ready feature table."""

from wattveil_edge.readings.meters.batches import MeterBatch
from wattveil_edge.tasks.theft import features, table_features
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import Schema


def features_of(batch: MeterBatch) -> Floats:
    """A row of inputs for each household of a batch."""
    if batch.first_day:
        return features.from_readings(batch.values, batch.first_day)
    return table_features.from_table(batch.values)


def feature_names(schema: Schema) -> tuple[str, ...]:
    """The names of the inputs that this kind of data gives."""
    return features.NAMES if schema.layout == "readings" else table_features.names(schema.columns)
