"""A base for groups of options: frozen, checked on creation, with errors fit to show."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from decoding.errors import DraftraceError


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise DraftraceError(explain(error)) from None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.model_dump() | changes))


def explain(error: ValidationError) -> str:
    """Pydantic's first complaint, as one sentence."""
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"]))[:120]
    if problem["type"] == "extra_forbidden":
        return f"There is no setting called {where!r}."
    if problem["type"] == "missing":
        return f"{where} is missing."
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}." if where else f"{problem['ctx']['error']}."
    complaint = problem["msg"].removeprefix("Input ")
    if not complaint.startswith("should"):
        return f"{where or 'It'} is wrong: {complaint}."
    return f"{where or 'It'} {complaint}, not {repr(problem['input'])[:60]}."
