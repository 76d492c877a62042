"""Small studies on synthetic buildings, with everything that they plan, release and store laid open."""

import functools
from dataclasses import replace
from datetime import datetime

import numpy as np

from wattveil_edge.readings.buildings.series import STEP_MINUTES
from wattveil_edge.readings.series import Series
from wattveil_edge.tasks.hvac.task import HVAC
from wattveil_edge.tasks.hvac.windows import make_examples
from wattveil_firmware_sim.simulation import Scenario, Simulation
from wattveil_firmware_sim.synthetic_buildings import FIRST_TIME, synthetic_building
from wattveil_protocol.machine import SERVER
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_server.record.store import Record
from wattveil_server.study.initial_model import state_guarantee
from wattveil_server.study.state import RoundClosed
from wattveil_server.torch_optimizer import torch_step

START = int((FIRST_TIME - datetime(1970, 1, 1)).total_seconds() // 60)
SMALL = {
    "model.hidden": [8, 4],
    "training.rounds": 4,
    "training.most_batches": 3,
    "site.steps": 40,
    "cold_start.least_days": 5,
    "simulation.seed_noise": True,
}


def hvac_settings(overrides=None, preset="hvac"):
    return load_settings(preset=preset, overrides=SMALL | (overrides or {}))


def series_of(values):
    return Series(START, STEP_MINUTES, np.array(values, np.float64), np.zeros(len(values), np.int64))


@functools.cache
def building(days, number=0):
    return synthetic_building(days, 0, number)


def windows_of(days, number, settings):
    return make_examples(series_of(building(days, number).values), "", settings)


class BuildingStudy:
    """`days` is each building's history. They are named b0, b1 and so on."""

    def __init__(self, overrides=None, days=(8,) * 6, preset="hvac", **scenario):
        self.settings = settings = hvac_settings(overrides, preset)
        self.datasets = {f"b{at}": windows_of(count, at, settings) for at, count in enumerate(days)}
        self.record, self.stored, self.absorbed = Record(None), [], []
        self.simulation = Simulation(
            Scenario(settings, HVAC.trainer, self.datasets, **scenario), torch_step, self.record, self.see
        )
        self.fleet, planner = self.simulation.fleet, self.simulation.planner
        absorb = planner.absorb

        def watched(state, plan, released):
            self.absorbed.append((plan, released))
            return absorb(state, plan, released)

        planner.absorb = watched
        self.given = {name: self._watch(device) for name, device in self.simulation.devices.items()}

    def _watch(self, device):
        given, contribute = [], device.contribute

        def watched(plan, stream):
            given.append((plan, contribute(plan, stream)))
            return given[-1][1]

        device.contribute = watched
        return given

    def see(self, name, entry):
        self.stored.append((name, entry))

    def run(self):
        self.state = self.fleet.run()
        return self

    def entries(self, kind, name=SERVER):
        return [entry for maker, entry in self.stored if maker == name and isinstance(entry, kind)]

    def trained(self):
        return [entry for entry in self.entries(RoundClosed) if entry.health]

    def rounds(self, kind):
        return [(plan, released) for plan, released in self.absorbed if plan.kind == kind]

    def memory(self, name):
        return self.simulation.learner(name).memory


def model_for(settings, random=True):
    model = HVAC.trainer.first_model(HVAC.trainer.usual_schema(settings), settings, state_guarantee(settings))
    drawn = np.random.default_rng(0).normal(0, 0.3, model.weights.size).astype(np.float32)
    return replace(model, weights=drawn if random else np.zeros_like(model.weights))
