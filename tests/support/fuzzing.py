"""What a reader owes to damaged files."""

from contextlib import contextmanager
from functools import wraps

from pgmm import InputError

_read = []  # whether each example of the running test was


@contextmanager
def read_or_refused(*words):
    """The block passes, or is refused by a message that holds one of the words."""
    try:
        yield
    except InputError as error:
        assert any(word in str(error) for word in words), error
        _read.append(False)
    else:
        _read.append(True)


def some_are_read(test):
    """Fail a fuzz test whose reader refuses every example, since that checks no result."""

    @wraps(test)
    def counted(**arguments):
        _read.clear()
        test(**arguments)
        assert any(_read)

    return counted
