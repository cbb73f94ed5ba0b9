"""The adapter of a registered `ResourceSource`."""

from collections.abc import Sequence

from django.db.models import Model

from mcp_pagination.adapters.base import ModelAdapter
from mcp_pagination.adapters.sources.operations import SourceRead, SourceSearch
from mcp_pagination.catalog.resources import ResourceList
from mcp_pagination.catalog.sources.resources import BoundResourceSource


class SourceAdapter(ModelAdapter):
    def __init__(self, resources: ResourceList, bound_source: BoundResourceSource) -> None:
        self.bound_source, source_class = bound_source, type(bound_source.source)
        self.tracks_changes = bound_source.source.track_changes
        super().__init__(
            bound_source.key,
            "",
            [SourceSearch(bound_source), SourceRead(resources, bound_source)],
            [bound_source.key, f"{source_class.__module__}.{source_class.__name__}"],
            bound_source.docstring or None,
        )

    @property
    def model(self) -> type[Model] | None:
        return getattr(self.bound_source.source, "model", None)

    @property
    def is_searchable(self) -> bool:
        """Whether the source has per-model tools."""
        source = self.bound_source.source
        return bool(source.search_fields or source.filterset_fields or source.filterset_class)

    def build_keys(self, server: str, name: str) -> Sequence[str]:
        return self.bound_source.keys
