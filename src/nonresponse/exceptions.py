"""The exception that invalid input raises."""


class InputError(ValueError):
    """The data, a file or a setting is invalid. The message names the cause and the remedy.

    Examples
    --------
    >>> try:
    ...     nr.sample(pd.DataFrame({"id": [1, 2, 3]}))
    ... except nr.InputError as error:
    ...     print(error)
    size= is required.
    """
