"""What a caller may filter, order and group one model by."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Model, QuerySet

from mcp_pagination.pagination.orm.querysets import Column
from mcp_pagination.schemas.values import to_json_value


@dataclass(frozen=True, eq=False)
class ExposedField:
    """A stored value that the caller can read on every row of the scope."""

    column: Column
    convert: Callable[[Any], Any] = to_json_value
    """Converts the stored value for a result."""
    is_relation: bool = False
    choices: QuerySet[Any] | None = None
    """For a relation, the only related rows that the page displays."""
    has_label: bool = False
    """For a relation, whether the page displays the related row's label."""


class RowScope(ABC):
    """The rows and fields of one model that one caller can see."""

    model: type[Model]
    queryset: QuerySet[Any]
    has_label = False
    """Whether the caller can read each row's label."""

    @abstractmethod
    def get_field_names(self) -> list[str]: ...

    @abstractmethod
    def match_field(self, names: Sequence[str]) -> tuple[ExposedField, Sequence[str]] | None:
        """Return the field at the start of an ORM path's `names`, and the remaining names."""

    def is_hidden(self, path: str) -> bool:
        """Return whether an option or a secret rule hides `path`, which may cross relations."""
        return False

    def can_follow(self, relation: Any) -> bool:
        """Return whether the options allow a step along a relation that the pages do not show."""
        return False

    def get_label(self, obj: Model) -> str | None:
        """Return the label of a related row, without its hidden values."""
        return None
