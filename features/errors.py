"""What the package raises and warns when the input, not the code, is at fault."""


class InputError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class PgmmWarning(UserWarning):
    """Something was skipped or replaced, and the run went on."""
