"""The one exception that users are meant to see."""


class UserError(Exception):
    """Something the user can put right. The message names the cause and the cure."""


def missing_extra(extra: str, alternative: str = "") -> UserError:
    return UserError(
        f"The `{extra}` extra is not installed. In the project's folder, run `script/setup {extra}`"
        f" or `pip install '.[{extra}]'`{alternative}."
    )
