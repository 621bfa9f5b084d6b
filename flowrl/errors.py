"""The one exception that commands print without a traceback."""


class FlowRLError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise FlowRLError(message)
