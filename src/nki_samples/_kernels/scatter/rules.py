"""A precondition that the kernels and `functional` share: a message, or empty when all is well."""


def op_problem(op: str, integer_table: bool) -> str:
    if op not in ("add", "set", "max", "min"):
        return f"op must be 'add', 'set', 'max' or 'min', got '{op}'"
    if integer_table and op in ("max", "min"):
        return f"op must be 'add' or 'set' for an int32 table, got '{op}'"
    return ""
