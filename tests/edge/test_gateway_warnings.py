"""What a gateway's log says about its households, and what it must not say."""

from tests.edge.test_site_files import Gateway, wide


def test_households_beyond_the_declared_size_are_logged_once(tmp_path):
    gateway = Gateway(tmp_path, wide("abc"), declared_rows=3)
    assert len(gateway.rows()) == 3 and not gateway.notes
    assert gateway.write(wide("abcde")).rows() == gateway.rows()
    assert gateway.log.count("no seat for 2 of the 5 households") == 1
