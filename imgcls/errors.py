class ImgclsError(Exception):
    """A problem that the user can fix. Commands print its message without a traceback."""


class UnsuitedError(ImgclsError):
    """A candidate cannot learn this kind of data."""


def describe(error: BaseException) -> str:
    """One line for a table cell. Errors relayed by Ray end with their real cause."""
    if isinstance(error, ImgclsError) and "\n" not in str(error):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if len(lines) > 1 and "Traceback" in str(error):
        return lines[-1]
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
