"""The rows and fields of an admin that a caller may filter, order and group by."""

from collections.abc import Sequence
from copy import deepcopy
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

from django import forms
from django.db.models import Model, QuerySet
from django.forms.models import apply_limit_choices_to_to_formfield

from mcp_pagination.adapters.admin.change_page import get_common_fields
from mcp_pagination.adapters.admin.changelists import get_stored_columns, is_value_unmodified
from mcp_pagination.adapters.admin.runner import AdminRegistration
from mcp_pagination.adapters.admin.values import redact_label, serialize_value
from mcp_pagination.adapters.scopes import ExposedField, RowScope
from mcp_pagination.catalog.context import McpRequest
from mcp_pagination.catalog.tools.summaries import to_stored_value
from mcp_pagination.pagination.orm.querysets import Column, has_same_conditions, resolve_column


class AdminScope(RowScope):
    """The changelist's model fields, and the change page's if they do not depend on the row."""

    def __init__(
        self, registration: AdminRegistration, request: McpRequest, changelist: Any
    ) -> None:
        self.model, self._rules = registration.model, registration.rules
        self._registration, self._request, self._changelist = registration, request, changelist
        self._stored_columns = get_stored_columns(changelist, trusts_packages=True)
        self._fields: dict[str, ExposedField | None] = {}

    @cached_property
    def queryset(self) -> QuerySet[Any]:  # type: ignore[override]
        all_rows, listed_rows = self._changelist.root_queryset, self._changelist.queryset
        # A list filter may omit rows by default. They are visible if their pages can be opened.
        is_visible = has_same_conditions(all_rows, listed_rows) or self._page_fields is not None
        return all_rows if is_visible else listed_rows  # type: ignore[no-any-return]

    @cached_property
    def has_label(self) -> bool:  # type: ignore[override]
        return self._rules.is_readable("label") and (
            "__str__" in self._changelist.list_display or self._page_fields is not None
        )

    @cached_property
    def _page_fields(self) -> dict[str, forms.Field | None] | None:
        return get_common_fields(self._registration, self._request)

    def get_field_names(self) -> list[str]:
        meta = self.model._meta
        names = ["id", *(field.name for field in (*meta.concrete_fields, *meta.many_to_many))]
        return [name for name in dict.fromkeys(names) if self._get_field(name)]

    def match_field(self, names: Sequence[str]) -> tuple[ExposedField, Sequence[str]] | None:
        field = self._get_field(names[0])
        return (field, names[1:]) if field else None

    def is_hidden(self, path: str) -> bool:
        return self._rules.is_hidden(path, is_text=False)

    def can_follow(self, relation: Any) -> bool:
        names = (relation.name, getattr(relation, "accessor_name", relation.name))
        return any(map(self._rules.has_selected_path, filter(None, names)))

    def get_label(self, obj: Model) -> str:
        return redact_label(obj, obj, self._rules)

    def _get_field(self, name: str) -> ExposedField | None:
        if name not in self._fields:
            self._fields[name] = self._build_field(name)
        return self._fields[name]

    def _build_field(self, name: str) -> ExposedField | None:
        meta, queryset = self.model._meta, self.model._base_manager.all()
        if name in ("id", "pk") or (name == meta.pk.name and not meta.pk.is_relation):
            if self.is_hidden("pk"):
                return None
            column = resolve_column(queryset, meta.pk.attname)
            return ExposedField(column, partial(serialize_value, rules=self._rules))
        fields = (*meta.concrete_fields, *meta.many_to_many)
        field: Any = next((field for field in fields if field.name == name), None)
        if field is None or not self._rules.is_readable(name):
            return None
        form_field = None
        if {name, field.attname}.isdisjoint(self._stored_columns):
            is_stored = field.many_to_many or is_value_unmodified(self.model, field)
            if not is_stored or name not in (page_fields := self._page_fields or {}):
                return None
            form_field, has_label = page_fields[name], True
        else:
            has_label = name in self._stored_columns
        column = resolve_column(queryset, name)
        if not field.is_relation:
            return ExposedField(column, partial(self._convert_value, column))
        choices = None
        if isinstance(form_field, forms.ModelChoiceField):
            apply_limit_choices_to_to_formfield(form_field := deepcopy(form_field))
            choices = form_field.queryset
            get_label = getattr(form_field.label_from_instance, "__func__", None)
            has_label = get_label is forms.ModelChoiceField.label_from_instance
        return ExposedField(column, is_relation=True, choices=choices, has_label=has_label)

    def _convert_value(self, column: Column, value: object) -> Any:
        if isinstance(value, Decimal):
            return to_stored_value(column.value_field, value)
        return self._rules.redact_json(column.path, serialize_value(value, self._rules))
