"""The theft task's ranking on a gateway: the starter's scores, and its candidates for a worklist."""

import heapq

import numpy as np

from wattveil_edge.learning.predictions import PredictionRequest
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.tasks.theft.scores import Scores
from wattveil_edge.tasks.theft.scoring import ModelRanker, Ranker, check_model, score_file
from wattveil_edge.tasks.theft.starter import Starter
from wattveil_protocol.arrays import Floats
from wattveil_protocol.fleet_messages import MAX_TEXT_CHARACTERS, Candidate, WorklistRequest
from wattveil_protocol.model import DenseModel


class _Ranking:
    def starter(self, query: PredictionRequest) -> Scores:
        query.allow_only("explain", "last-days")
        return score_file(Starter(), query)

    def shortlist(
        self, model: DenseModel | None, query: PredictionRequest, request: WorklistRequest
    ) -> tuple[Candidate, ...]:
        if model:
            check_model(model, query.model_name)
        ranker: Ranker = ModelRanker(model) if model else Starter()
        meters = Meters(query.source, ranker.schema)
        # Each household's score and inputs, by its id. Only those that can still be chosen are kept.
        kept: dict[str, tuple[float, Floats]] = {}
        best, picked = list[str](), list[str]()
        for batch in meters.filled_batches(query.window, labelled=False, last_days=query.last_days):
            inputs = ranker.inputs(batch)
            ids = (name[:MAX_TEXT_CHARACTERS] for name in batch.ids)
            rows = zip(ranker.score(inputs).tolist(), ids, inputs, batch.empty, strict=True)
            for score, name, row, is_empty in rows:
                if not is_empty and (name not in kept or score > kept[name][0]):
                    kept[name] = score, row.copy()
            best = heapq.nsmallest(request.top_end, kept, key=lambda name: (-kept[name][0], name))
            picked = heapq.nsmallest(request.random_end, kept, key=request.ticket)
            for name in kept.keys() - {*best, *picked}:
                del kept[name]
        page = list(dict.fromkeys([*best[request.top_sent :], *picked[request.random_sent :]]))
        reasons = ranker.reasons(np.array([kept[name][1] for name in page])) if page else []
        return tuple(
            Candidate(name, kept[name][0], tuple(why)) for name, why in zip(page, reasons, strict=True)
        )


RANKING = _Ranking()
