"""Making a folder of keys so that the command can be repeated if it was cut off."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.files import new_folder, sync_folder
from wattveil_protocol.storage.lock import locked


@contextlib.contextmanager
def whole_folder(path: Path, parts: Collection[str], last: str) -> Iterator[Path]:
    """A new folder that a command can make again if it was cut off at any step.

    The block writes the entries named in `parts`, and the draft that it is given of the file `last`, without
    which nothing can use the folder. That draft is there first and takes its name last. So a folder that has
    the draft was never in use, and only from such a folder are the `parts` deleted.
    """
    draft = path / f".{last}.unfinished"

    def leftovers() -> list[Path]:
        if not os.path.exists(draft):  # noqa: PTH110 (Path.exists raises if the folder is not searchable.)
            return []
        return [*path.glob(".*.part"), *(path / name for name in parts), draft]

    def clear() -> None:
        for entry in leftovers():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink(missing_ok=True)

    refusal = f"{path} is being made by another command: wait for that one"
    # The folder is looked at again under the lock, as another command may have finished it meanwhile.
    with new_folder(path, despite=leftovers()), locked(path, refusal), new_folder(path, despite=leftovers()):
        clear()
        try:
            draft.touch()
            sync_folder(path)
            yield draft
            draft.rename(path / last)
            sync_folder(path)
        except OSError as error:
            raise InputError(f"cannot make the folder {path}: {error.strerror}") from None
        finally:
            clear()
