import pytest

from resources.common.log_text import clean_log


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[1;32mok\x1b[0m\x1b(B \x1b]0;title\x07é\tx\n", "ok é\tx\n"),
        ("a\0b\x07\r\n\r\n  c\r\r\n", "ab\n\n  c\n"),
        (" 10%\r 50%\r100%\r    \r\ndone", "100%\ndone"),
        ("cut off \x1b", "cut off "),
    ],
)
def test_a_log_becomes_plain_text(written, shown):
    assert clean_log(written) == shown
