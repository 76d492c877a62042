import logging
import re

import pytest

from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import LogMessage
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.storage.status_file import StatusFile, read_status

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d"


@pytest.mark.parametrize("disabled", [logging.NOTSET, logging.CRITICAL])
def test_two_services_in_a_process_keep_their_lines_and_errors_apart(tmp_path, caplog, request, disabled):
    logging.disable(disabled)
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    (other := tmp_path / "other").mkdir()
    lines, other_lines = [], []
    with StatusFile(tmp_path) as status, StatusFile(other) as other_status:
        logger = ServiceLogger("wattveil.edge", lines.append, status)
        ServiceLogger("wattveil.edge", other_lines.append, other_status).info("quiet")
        logger.write(LogMessage("100%s\n\x1bfull", warning=True))
        logger.write(LogMessage("fine"))
    assert re.fullmatch(f"{TIME} WARNING 100%sfull\n{TIME} INFO fine", "\n".join(lines))
    assert re.fullmatch(f"{TIME} INFO quiet", "\n".join(other_lines))
    assert read_status(tmp_path).last_error.text == "100%sfull"
    assert read_status(other).last_error is None and not caplog.records


def test_a_log_that_cannot_be_written_does_not_hide_the_error_that_ends_a_service(tmp_path):
    def full_disk(line):
        raise OSError

    with pytest.raises(InputError), StatusFile(tmp_path) as status:
        ServiceLogger("wattveil.serve", full_disk, status).warning("first")
        raise InputError("the cause")
    assert read_status(tmp_path).last_error.text == "the cause"
