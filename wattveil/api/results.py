"""One function for a user, who is given a dictionary, and for the command line, which prints a view."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar, cast

from wattveil_protocol.as_json import Json, to_json

Arguments = ParamSpec("Arguments")
View = TypeVar("View", covariant=True)


class JsonFunction(Protocol[Arguments, View]):
    """A public function that returns a dictionary. Its `view` returns the dataclass behind it."""

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Json: ...

    def view(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> View: ...


def returns_json(function: Callable[Arguments, View]) -> JsonFunction[Arguments, View]:
    """Makes a function that returns a view into one that returns the view's JSON form. None stays None."""

    @functools.wraps(function)
    def public(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Json:
        return to_json(function(*args, **kwargs))

    signature = inspect.signature(function).replace(return_annotation=Json)
    vars(public).update(view=function, __signature__=signature)
    return cast(JsonFunction[Arguments, View], public)
