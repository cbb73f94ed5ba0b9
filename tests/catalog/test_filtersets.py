"""Filter sets that differ by caller, and filters whose choices are rows."""

import json

import django_filters as filters
import pytest
from django import forms

from mcp_pagination.testing import Client
from tests.factories import ArticleFactory, AuthorFactory, UserFactory
from tests.helpers import get_error_text, get_tool
from tests.library.models import Article, Author, Tag


@pytest.fixture(autouse=True)
def _articles(user):
    for pk, name, owner in ((1, "first", user), (2, "second", user), (3, "hidden", UserFactory())):
        article = ArticleFactory(owner=owner, title=name, author=AuthorFactory(pk=pk, name=name))
        article.tags.add(Tag.objects.create(pk=pk, name=name))


def build_filterset(configure=lambda self: None, **attributes):
    def __init__(self, *args, **kwargs):
        filters.FilterSet.__init__(self, *args, **kwargs)
        configure(self)

    return type("Filters", (filters.FilterSet,), {**attributes, "__init__": __init__})


def get_input_properties(client):
    return get_tool(client, "search_articles")["inputSchema"]["properties"]


def search_names(client, **arguments):
    return [item["name"] for item in client.list_all("tool:search_articles", **arguments)]


FILTER_REMOVALS = {
    "the filter": lambda self: self.filters.pop("title"),
    "its form field": lambda self: self.form.fields.pop("title"),
    "disabled": lambda self: setattr(self.form.fields["title"], "disabled", True),
}


@pytest.mark.parametrize("removal", FILTER_REMOVALS)
def test_filter_removed_for_caller_is_unknown_argument(server, register_source, user, removal):
    def configure(self):
        if not self.request.user.is_staff:
            FILTER_REMOVALS[removal](self)

    register_source(filterset_class=build_filterset(configure, title=filters.CharFilter()))
    client = Client(user, server=server)
    for user.is_staff in (True, False, True):
        assert ("title" in get_input_properties(client)) == user.is_staff
        result = client.call_tool("search_articles", {"title": "first"})
        if user.is_staff:
            assert len(result["structuredContent"]["items"]) == 1
        else:
            assert "Unknown argument 'title'" in get_error_text(result)


def test_filter_added_or_restricted_for_caller_is_applied(mcp_client, register_source):
    def configure(self):
        if not self.request.user.has_perm("library.add_tag"):
            self.filters["kind"] = filters.ChoiceFilter("title", choices=[("first", "First")])
            self.filters["restricted"].extra["choices"] = [("second", "Second")]

    restricted_filter = filters.ChoiceFilter(
        "title", choices=[("first", "First"), ("second", "Second")]
    )
    register_source(filterset_class=build_filterset(configure, restricted=restricted_filter))
    assert get_input_properties(mcp_client)["restricted"]["enum"] == ["second"]
    assert search_names(mcp_client, kind="first") == ["first"]
    assert "kind" in get_error_text(mcp_client.call_tool("search_articles", {"kind": "frist"}))


def test_choices_can_depend_on_another_argument(mcp_client, register_source):
    def configure(self):
        self.filters["author"].queryset = Author.objects.filter(name__in=self.data.getlist("title"))

    author = filters.ModelChoiceFilter(queryset=Author.objects.none())
    register_source(
        filterset_class=build_filterset(configure, author=author, title=filters.CharFilter())
    )
    assert search_names(mcp_client, title="first", author=1) == ["first"]


def test_form_prefix_does_not_disable_filters(mcp_client, register_source):
    filterset_class = build_filterset(
        lambda self: setattr(self, "form_prefix", "f"), title=filters.CharFilter()
    )
    register_source(filterset_class=filterset_class)
    assert search_names(mcp_client, title="first") == ["first"]


def test_filter_removed_by_another_argument_is_rejected(mcp_client, register_source):
    def configure(self):
        if self.data.get("slug"):
            del self.filters["title"]

    register_source(
        filterset_class=build_filterset(
            configure, title=filters.CharFilter(), slug=filters.CharFilter()
        )
    )
    assert "title" in get_error_text(
        mcp_client.call_tool("search_articles", {"title": "a", "slug": "b"})
    )


def get_title_choices():
    return [(title, title) for title in Article.objects.values_list("title", flat=True)]


def filter_by_author(queryset, name, author):
    return queryset.filter(author__name=author.name)


def exclude_author(queryset, name, author):
    return queryset.exclude(author=author)


AUTHORS, TAGS = Author.objects.all(), Tag.objects.all()
NAMES, KEYS = ("first", "hidden", "nonexistent"), ("1", "3", "99")
ROW_BACKED_FILTERS = {
    "all values": (lambda **kwargs: filters.AllValuesFilter("title", **kwargs), NAMES),
    "all values, several": (
        lambda **kwargs: filters.AllValuesMultipleFilter("title", **kwargs),
        NAMES,
    ),
    "model": (
        lambda **kwargs: filters.ModelChoiceFilter("author", queryset=AUTHORS, **kwargs),
        KEYS,
    ),
    "model, required": (
        lambda **kwargs: filters.ModelChoiceFilter(
            "author", queryset=AUTHORS, required=True, **kwargs
        ),
        KEYS,
    ),
    "model, by name": (
        lambda **kwargs: filters.ModelMultipleChoiceFilter(
            "tags__name", to_field_name="name", queryset=TAGS, **kwargs
        ),
        NAMES,
    ),
    "models": (
        lambda **kwargs: filters.ModelMultipleChoiceFilter("tags", queryset=TAGS, **kwargs),
        KEYS,
    ),
    "callable choices": (
        lambda **kwargs: filters.ChoiceFilter("title", choices=get_title_choices, **kwargs),
        NAMES,
    ),
    "choices set in __init__": (lambda **kwargs: filters.ChoiceFilter("title", **kwargs), NAMES),
}


@pytest.mark.parametrize("exclude", [False, True])
@pytest.mark.parametrize("kind", ROW_BACKED_FILTERS)
def test_other_callers_value_is_indistinguishable_from_nonexistent_value(
    mcp_client, register_source, kind, exclude
):
    def configure(self):
        if kind.endswith("__init__"):
            self.filters["choice"].extra["choices"] = cached_choices

    def get_search_outcome(value):
        result = mcp_client.call_tool("search_articles", {"choice": value})
        return (
            get_error_text(result)
            if "isError" in result
            else search_names(mcp_client, choice=value)
        )

    cached_choices = get_title_choices()
    create_filter, values = ROW_BACKED_FILTERS[kind]
    register_source(
        filterset_class=build_filterset(configure, choice=create_filter(exclude=exclude))
    )
    schema = get_input_properties(mcp_client)["choice"]
    assert "hidden" not in json.dumps(schema)
    visible, hidden, nonexistent = (
        [value] if schema["type"] == "array" else value for value in values
    )
    assert search_names(mcp_client, choice=visible) == (["second"] if exclude else ["first"])
    assert get_search_outcome(hidden) == get_search_outcome(nonexistent)
    if "choices" in kind and not exclude:
        assert (
            get_search_outcome(nonexistent)
            == "choice: None of the rows that you can see has that value."
        )
    else:
        assert get_search_outcome(nonexistent) == ["first", "second"] * exclude
    if schema["type"] == "array":
        assert search_names(mcp_client, choice=visible + hidden) == search_names(
            mcp_client, choice=visible + nonexistent
        )
        assert search_names(mcp_client, choice=visible + nonexistent) == search_names(
            mcp_client, choice=visible
        )


def test_model_choice_filter_options_are_applied_and_malformed_keys_are_rejected(
    mcp_client, register_source
):
    filterset_class = build_filterset(
        method=filters.ModelChoiceFilter(queryset=AUTHORS, method=filter_by_author),
        without=filters.ModelChoiceFilter(queryset=AUTHORS, method=exclude_author),
        both=filters.ModelMultipleChoiceFilter("tags", queryset=TAGS, conjoined=True),
        limited=filters.ModelChoiceFilter("author", queryset=lambda request: AUTHORS.filter(pk=1)),
        typed=filters.TypedChoiceFilter("status", choices=lambda: [(0, "Draft")], coerce=int),
    )
    register_source(filterset_class=filterset_class)
    assert (
        search_names(mcp_client, method=1)
        == search_names(mcp_client, both=[1])
        == search_names(mcp_client, limited="01")
        == ["first"]
    )
    for key in (3, 99):
        assert search_names(mcp_client, method=key) == search_names(mcp_client, both=[1, key]) == []
        assert search_names(mcp_client, without=key) == ["first", "second"]
    assert search_names(mcp_client, limited=2) == []
    assert "limited" in get_error_text(mcp_client.call_tool("search_articles", {"limited": "one"}))
    assert "typed" in get_error_text(mcp_client.call_tool("search_articles", {"typed": "7"}))


def test_custom_form_validation_runs(mcp_client, register_source):
    class RejectingForm(forms.Form):
        def clean(self):
            raise forms.ValidationError("The form is invalid.")

    register_source(filterset_class=build_filterset(Meta=type("Meta", (), {"form": RejectingForm})))
    assert get_error_text(mcp_client.call_tool("search_articles")) == "The form is invalid."
