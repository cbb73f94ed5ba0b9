"""The model field behind a resolved query expression."""

from typing import Any

from django.core.exceptions import FieldError
from django.db.models import Field, ForeignKey, GeneratedField


def is_column(expression: object) -> bool:
    """Return whether the expression is a table's column, and is not computed."""
    return hasattr(expression, "target")


def get_value_field(expression: Any) -> Field[Any, Any] | None:
    """The field that gives the expression's values their type, if Django can tell."""
    try:
        field: Field[Any, Any] | None = expression.output_field
    except FieldError:
        return None
    while isinstance(field, ForeignKey | GeneratedField):
        field = field.target_field if isinstance(field, ForeignKey) else field.output_field
    return field
