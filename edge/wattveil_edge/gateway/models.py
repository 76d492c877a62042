"""A device's models: it keeps the study's, chooses its own, and scores its readings."""

import time
from collections.abc import Callable
from pathlib import Path

from wattveil_edge.engine.device import FinishedStudy, ModelReceived
from wattveil_edge.gateway.erasure import erasure_lock
from wattveil_edge.gateway.flags import flag_payloads
from wattveil_edge.gateway.folder import MODEL, SITE, UNFINISHED, DeviceFolder
from wattveil_edge.gateway.home_assistant import forecast_messages
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_edge.gateway.scores_file import ScoresFile
from wattveil_edge.gateway.site_files import SiteFiles
from wattveil_edge.learning.learner import Learner
from wattveil_edge.learning.predictions import Predictions
from wattveil_edge.learning.site_folder import write_site
from wattveil_edge.tasks.forecast.predictions import Forecast, Forecasts
from wattveil_edge.tasks.table import STARTER, STARTER_TASK, find_ranking, starter_ranking, task_named
from wattveil_protocol.clock import timestamp
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import WorklistAnswer, WorklistRequest
from wattveil_protocol.machine import LogMessage, Publish
from wattveil_protocol.messages import Refusal
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import system_randomness
from wattveil_protocol.storage.files import write_file
from wattveil_protocol.storage.model_file import load_model, save_model

_MAX_FLAGS_BYTES = 60_000
# Readings with a smaller share of the households that were last scored may be half written.
_WHOLE_SHARE = 0.9


class Models:
    """A gateway's model files, and its scoring with them.

    `flags` and `forecast` are the messages that the latest scoring left to publish. It
    `is_waiting` if it kept the old scores, because the readings may have been half written.
    """

    def __init__(
        self, folder: DeviceFolder, files: SiteFiles, store: DeviceLedger, note: Callable[[LogMessage], None]
    ) -> None:
        self._folder, self._files, self._store, self._note = folder, files, store, note
        self._scores = folder.path / folder.settings.scoring.file
        self._file = ScoresFile(self._scores)
        self.flags: list[Publish] = []
        self.forecast: list[Publish] = []
        self._warned: tuple[str, ...] = ()
        self._sound, self.is_waiting = (0, 0, 0), False

    def held(self) -> FinishedStudy | None:
        """The study whose finished model it holds, unless that file is damaged or gone."""
        return None if self.is_damaged() or not self._has_finished_model else self._store.latest_end()

    @property
    def _has_finished_model(self) -> bool:
        return (self._folder.path / MODEL).exists() and not (self._folder.path / UNFINISHED).exists()

    def is_damaged(self) -> bool:
        """Whether it has a model's file that cannot be loaded. The file is read again once it has changed."""
        try:
            found = (self._folder.path / MODEL).stat()
            if (fingerprint := (found.st_ino, found.st_size, found.st_mtime_ns)) != self._sound:
                load_model(self._folder.path / MODEL)
                self._sound = fingerprint
        except FileNotFoundError:
            return False
        except (InputError, OSError):
            return True
        return False

    def discard_unfinished(self) -> None:
        """The study's model is held back, so what was kept of it while it trained goes too."""
        if (self._folder.path / UNFINISHED).exists():
            (self._folder.path / MODEL).unlink(missing_ok=True)
            (self._folder.path / UNFINISHED).unlink()
        kept = "its present model" if self._has_finished_model else "the starter"
        self._note(LogMessage(f"the study's model is held back: this gateway keeps {kept}"))

    def keep(self, received: ModelReceived) -> None:
        """A model that is still being trained never takes the place of a finished one."""
        path, marker = self._folder.path / MODEL, self._folder.path / UNFINISHED
        if received.ended is not None:
            (self._folder.path / SITE / MODEL).unlink(missing_ok=True)
            save_model(received.model, path)
            self._store.note_end(received.ended)
            marker.unlink(missing_ok=True)
            self._note(LogMessage(f"kept the finished model as {path}"))
            return
        if not path.exists():
            write_file(marker, "")
        if marker.exists():
            save_model(received.model, path)

    def _own_model(self, shared: DenseModel, ended: FinishedStudy) -> Path:
        """It is chosen when a study ends, and again from time to time, as the site's history grows."""
        path = self._folder.path / SITE / MODEL
        if not path.exists() or time.time() - path.stat().st_mtime > self._folder.settings.scoring.retrain_s:
            trainer = task_named(shared.task_key).trainer
            examples, _ = self._files.load(ended.study, ended.settings)
            learner = Learner(trainer, ended.settings, examples, self._store.memory(ended.study))
            del examples  # The learner has a copy, and a gateway has little memory.
            if site := learner.site_model(shared, system_randomness("site")):
                write_site(site, path.parent)
                self._note(LogMessage(f"chose {site.account['choice']} as this site's own model, {path}"))
        return path

    def _prepare_forecast(self, forecast: Forecast | None) -> None:
        folder = self._folder
        if forecast is None:
            self._note(
                LogMessage(
                    "no forecast is published, as the readings are of more than one site", warning=True
                )
            )
        elif not (folder.path / UNFINISHED).exists():
            prefix = folder.settings.live.discovery_prefix
            self.forecast = forecast_messages(forecast, folder.enrolment.name, timestamp(time.time()), prefix)

    def shortlist(self, request: WorklistRequest) -> WorklistAnswer | Refusal:
        """Its part of a worklist, if its owner consents. Why it cannot score stays in its own log."""
        if not self._folder.policy.send_worklist:
            return Refusal("its owner has not consented: that takes send_worklist = true in its policy.toml")
        try:
            model, held = self._usable_model(), self.held()
            ranking = find_ranking(model.task_key) if model else starter_ranking()
            if ranking is None:
                return Refusal("its model does not rank households")
            candidates = ranking.shortlist(
                model, self._files.query(MODEL, self._trained_days(model)), request
            )
        except InputError as error:
            self._note(LogMessage(f"no worklist is sent: {error}", warning=True))
            return Refusal("it cannot score its readings: see its log")
        self._note(LogMessage(f"sent {len(candidates):,} households for a worklist"))
        return WorklistAnswer(candidates, (held.serial if held else 0) if model else None)

    def _usable_model(self) -> DenseModel | None:
        """None if the starter is to be used, which is also better than an unfinished model."""
        if not (path := self._folder.path / MODEL).exists():
            return None
        model = load_model(path)
        has_starter = find_ranking(model.task_key) and model.schema.layout == "readings"
        return model if self._has_finished_model or not has_starter else None

    def _trained_days(self, model: DenseModel | None) -> int | None:
        """How many days the model was trained on: here if this gateway took part, or else by its window."""
        ended = self.held() if model and model.schema.layout == "readings" else None
        if ended is None:
            return None
        if (pin := self._store.pinned(ended.study)) and pin.span_days:
            return pin.span_days
        first, last = ended.settings.window.first_day, ended.settings.window.last_day
        return (last - first).days + 1 if first and last else None

    def _predictions(self) -> tuple[Predictions | None, str]:
        """The scores or forecasts, and a word on where they come from. A forecast has no starter."""
        path, model = self._folder.path / MODEL, self._usable_model()
        if model is None:
            if (tasks := self._folder.policy.tasks) and STARTER_TASK not in tasks:
                return None, ""
            try:
                return starter_ranking().starter(self._files.query(STARTER)), f" from the {STARTER}"
            except InputError:
                if self._scores.exists():  # They are going stale. Otherwise the data may be a building's.
                    raise
                return None, ""
        task = task_named(model.task_key)
        if task.trainer.histories and (ended := self._store.latest_end()):
            path = self._own_model(model, ended)
            model = load_model(path)
        return task.predictor.predict(model, self._files.query(str(path), self._trained_days(model))), ""

    def _check_whole(self, predictions: Predictions) -> None:
        expected = self._files.expected_households()
        if (found := predictions.counts().get("households", expected)) < _WHOLE_SHARE * expected:
            self.is_waiting = True
            raise InputError(
                f"{self._files.readings} has only {found:,} of its {expected:,} households, and may be half "
                "written. It is scored when it has them again, or has not changed for ten minutes"
            )

    def score(self, *, is_refresh: bool = False) -> None:
        """Scores the readings.

        A refresh comes often, so it spares the disk, and may leave the file as it is.
        """
        self.forecast, self.is_waiting = [], False
        with erasure_lock(self._folder):
            predictions, origin = self._predictions()
            if predictions is None:
                return
            self._check_whole(predictions)
            is_written = (self._file.refresh if is_refresh else self._file.replace)(predictions.write)
        for warning in predictions.warnings:
            if warning not in self._warned:
                self._note(LogMessage(warning, warning=True))
        self._warned = predictions.warnings
        alarms = predictions.alarms()
        counts = " and ".join(
            f"{count:,} {what.removesuffix('s' * (count == 1))}"
            for what, count in predictions.counts().items()
        )
        if is_written:
            self._note(LogMessage(f"wrote {self._scores}, with {counts}{origin}"))
        if self._folder.policy.publish_forecasts and isinstance(predictions, Forecasts):
            self._prepare_forecast(predictions.latest())
        if self._folder.policy.publish_flags and self._has_finished_model:
            broker, name = self._folder.settings.broker, self._folder.enrolment.name
            max_bytes = min(broker.max_payload_bytes, _MAX_FLAGS_BYTES)
            payloads = flag_payloads(alarms, name, timestamp(time.time()), max_bytes)
            self.flags = [Publish(broker.topics.flags_of(name), each) for each in payloads]
