"""The sizes that `weft.experts` and `weft.deep_ep` both work out."""


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return divide_up(value, multiple) * multiple


def most_rows_by_expert(ranks: int, tokens: int, choices: int, experts: int, alignment: int) -> int:
    """That one rank can get, with their gaps, if no token names an expert twice."""
    local = divide_up(experts, ranks)
    return round_up(ranks * tokens * min(choices, local) + (alignment - 1) * local, alignment)
