"""The form for one list's policy, with the default beside each field."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext, gettext_lazy as _

from mcp_pagination.catalog.pagination import PaginationConfig
from mcp_pagination.catalog.sources.base import Source
from mcp_pagination.identity import encode_canonical_json
from mcp_pagination.models import RANGES, ListPolicy, OnExpired
from mcp_pagination.pagination.packing import compute_digest
from mcp_pagination.utils import units


@dataclass(frozen=True)
class _Unit:
    parse: Callable[[str], Any]
    format: Callable[[Any], str]
    examples: str


_DURATION = _Unit(units.parse_duration, units.format_duration, "90s, 15m, 2 hours, 1:30:00")
_UNITS = {
    "page_size": _Unit(units.parse_count, units.format_count, "50, 2500"),
    "max_page_bytes": _Unit(units.parse_bytes, units.format_bytes, "20000, 256 KB, 1 MiB"),
    "cursor_lifetime": _DURATION,
    "cache_ttl": _DURATION,
    "time_limit": _DURATION,
    "delta_lifetime": _DURATION,
}
_HELP_TEXTS = {
    "page_size": _("The maximum number of items on a page."),
    "max_page_bytes": _(
        "The maximum size of a page's JSON. A larger item is sent alone. 1 KB is 1,000 bytes."
    ),
    "cursor_lifetime": _("Counted from each cursor's issue. A bare number is seconds."),
    "on_expired": _("Resume lets you test a shorter lifetime without rejecting cursors."),
    "cache_ttl": _("How long a client may keep a page. At most half the lifetime is sent."),
    "delta_lifetime": _("How long a client may wait before it asks what has changed."),
    "time_limit": _("How long the queries for one page may take. A bare number is seconds."),
}


def format_policy_value(name: str, value: Any) -> str:
    """Format the `value` of the policy field `name` for display."""
    return _UNITS[name].format(value) if name in _UNITS else str(OnExpired(value).label)


class _QuantityField(forms.CharField):
    def __init__(self, name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._unit, self._range = _UNITS[name], RANGES[name]

    def prepare_value(self, value: Any) -> Any:
        return value if isinstance(value, str | None) else self._unit.format(value)

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        if not text:
            return None
        quantity = self._unit.parse(text) if len(text) < 100 else None
        if quantity is None and (advice := units.explain_ambiguity(text)):
            raise forms.ValidationError(advice)
        if not self._range.contains(quantity):
            raise forms.ValidationError(
                gettext("Enter a value from %(low)s to %(high)s, written like: %(examples)s."),
                params={
                    "low": self._unit.format(self._range.low),
                    "high": self._unit.format(self._range.high),
                    "examples": self._unit.examples,
                },
            )
        return quantity

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return bool(self.to_python(data) != initial)
        except forms.ValidationError:
            return True


def describe_overrides(row: ListPolicy) -> dict[str, str]:
    """Return the formatted value of each override in `row`, by field label."""
    descriptions = {
        get_field_label(name): format_policy_value(name, value)
        for name, value in row.get_overrides().items()
    }
    for key, options in sorted(row.sources.items()):
        if "ordering" in options:
            descriptions[gettext("Ordering of %s") % key] = str(options["ordering"])
        if "listed" in options:
            descriptions[gettext("List %s") % key] = (
                gettext("Yes") if options["listed"] else gettext("No")
            )
    return descriptions


def diff_overrides(old: Mapping[str, str], new: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Return the label and both values of each setting in which two policies differ."""
    default = gettext("default")
    labels = (label for label in {**old, **new} if old.get(label) != new.get(label))
    return [(label, old.get(label, default), new.get(label, default)) for label in labels]


def get_policy_version(row: ListPolicy) -> str:
    return compute_digest(
        encode_canonical_json([list(map(str, row.get_overrides().items())), row.sources])
    ).hex()


def get_field_label(name: str) -> str:
    return str(capfirst(ListPolicy._meta.get_field(name).verbose_name))  # type: ignore[union-attr]


class PolicyForm(forms.Form):
    def __init__(
        self,
        pagination: PaginationConfig,
        row: ListPolicy,
        data: Mapping[str, Any] | None,
        *,
        is_editable: bool,
    ) -> None:
        super().__init__(data if is_editable else None, initial=row.get_overrides())
        self._row, default_policy = row, pagination.get_default_policy()
        self.limit_field_names = [
            name for name in row.OVERRIDABLE_FIELDS if name not in pagination.unused_policy_fields
        ]
        for name in self.limit_field_names:
            self.fields[name] = _build_limit_field(
                name, format_policy_value(name, getattr(default_policy, name)), pagination
            )
        self._choices: dict[str, tuple[str, str]] = {}
        for source in pagination.sources:
            self._add_source(source.key, source)
        for field in self.fields.values():
            field.required, field.disabled = False, not is_editable

    def _add_source(self, key: str, source: Source) -> None:
        saved_options = self._row.sources.get(key, {})
        boolean_labels = {"true": gettext("Yes"), "false": gettext("No")}
        if ordering_names := list(source.orderings):
            label = gettext("Ordering of %s") % key
            field = _build_choice_field(
                label, ordering_names[0], [(name, name) for name in ordering_names]
            )
            field.help_text = gettext("A walk in progress keeps the ordering that it began with.")
            self._add_choice(key, "ordering", field, saved_options.get("ordering"))
        default = boolean_labels[str(source.listed).lower()]
        field = _build_choice_field(gettext("List %s") % key, default, list(boolean_labels.items()))
        self._add_choice(key, "listed", field, str(saved_options.get("listed", "")).lower())

    def _add_choice(self, key: str, option: str, field: forms.Field, initial: str | None) -> None:
        name = f"{option}-{key}"
        self.fields[name], self.initial[name], self._choices[name] = field, initial, (key, option)

    @property
    def source_field_names(self) -> list[str]:
        return list(self._choices)

    def apply_to_row(self, row: ListPolicy) -> ListPolicy:
        """Return an unsaved copy of `row` with the form's values."""
        row = copy(row)
        for name in self.limit_field_names:
            setattr(row, name, self.cleaned_data[name])
        # Keep the options of a source that was removed from the code, in case it is restored.
        sources = {key: dict(options) for key, options in row.sources.items()}
        for name, (key, option) in self._choices.items():
            sources.setdefault(key, {}).pop(option, None)
            if value := self.cleaned_data[name]:
                sources[key][option] = value == "true" if option == "listed" else value
        row.sources = {key: options for key, options in sources.items() if options}
        return row


def _build_limit_field(name: str, default: str, pagination: PaginationConfig) -> forms.Field:
    label = get_field_label(name)
    if name == "on_expired":
        choices = [
            choice
            for choice in OnExpired.choices
            if choice[0] != OnExpired.RESTART or pagination.is_tool
        ]
        field: forms.Field = _build_choice_field(label, default, choices)
        field.help_text = _HELP_TEXTS[name]
        return field
    help_text = f"{gettext('Default: %s.') % default} {_HELP_TEXTS[name]}"
    widget = forms.TextInput({"placeholder": default, "autocomplete": "off"})
    return _QuantityField(name, label=label, help_text=help_text, widget=widget)


def _build_choice_field(
    label: str, default: str, choices: Sequence[tuple[str, object]]
) -> forms.ChoiceField:
    return forms.ChoiceField(
        label=label, choices=[("", gettext("Default: %s") % default), *choices]
    )
