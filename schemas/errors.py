"""The one error that is shown to a user as a sentence, without a traceback."""


class UserError(Exception):
    """Something a user can put right. The text names the file, row, field or setting, and what to do."""
