"""A gateway's files and ledger with no service around them, and small files of readings for it."""

import numpy as np

from wattveil_edge.engine.contributor import TaskContributor
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_edge.gateway.site_files import SiteFiles, SitePaths
from wattveil_edge.tasks.table import find_trainer
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings

STUDY = bytes(16)


class Gateway:
    def __init__(self, folder, text=None, labels=None, declared_rows=None, **data):
        self.path, self.store, self.notes = folder / "meters.csv", DeviceLedger(None), []
        self.labels = folder / "labels.csv" if labels else None
        self.declared_rows, self.data = declared_rows, Data(**data)
        self.write(text, labels)
        self.restart()

    def write(self, text=None, labels=None):
        for path, content in ((self.path, text), (self.labels, labels)):
            if content is not None:
                path.write_text(content, errors="surrogateescape")
        return self

    def restart(self):
        site = SitePaths(self.path.parent, self.path, self.data, self.labels, self.declared_rows)
        self.files = SiteFiles(site, self.store, self.notes.append)
        self.contributor = TaskContributor(find_trainer, self.files.load, "", self.store.memory)
        return self

    def join(self, settings=None, study=STUDY):
        return self.contributor.join(study, settings or Settings())

    def rows(self, settings=None):
        """The features and label of each household that is trained on or held out."""
        settings = settings or Settings()
        examples, _ = self.files.load(STUDY, settings)
        return used(examples)

    @property
    def log(self):
        return "\n".join(note.text for note in self.notes)


def used(examples):
    examples = examples.where(examples.usable)
    return dict(
        zip(examples.ids, np.column_stack([examples.features, examples.targets]).tolist(), strict=True)
    )


def wide(names, first="id"):
    rows = (f"{name},{at % 2},{at + 1}.5,{at % 3},2\n" for at, name in enumerate(names))
    return f"{first},label,2024-01-01,2024-01-02,2024-01-03\n" + "".join(rows)


def long(names):
    rows = (
        f"{name},{at % 2},2024-01-0{day} {hour:02}:00,day,kWh,{(at + day * hour) % 7}.5\n"
        for at, name in enumerate(names)
        for day in (1, 2)
        for hour in (0, 6, 12, 18)
    )
    return "id,label,time,tariff,unit,value\n" + "".join(rows)
