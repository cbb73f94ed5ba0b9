from django.db.models import QuerySet
from rest_framework import filters, permissions, serializers, viewsets

from project.characters.models import SavedSearch


class SavedSearchSerializer(serializers.ModelSerializer[SavedSearch]):
    owner = serializers.HiddenField(default=serializers.CurrentUserDefault())

    class Meta:
        model = SavedSearch
        fields = ["id", "owner", "slug", "summary", "words", "edited"]


class SavedSearchViewSet(viewsets.ModelViewSet[SavedSearch]):
    """Each of them is also a tool, named saved_ and its slug."""

    serializer_class = SavedSearchSerializer
    permission_classes = [permissions.IsAuthenticated]
    filter_backends = [filters.SearchFilter, filters.OrderingFilter]
    search_fields = ["slug", "summary"]
    ordering_fields = ["slug", "edited"]

    def get_queryset(self) -> QuerySet[SavedSearch]:
        return SavedSearch.objects.filter(owner_id=self.request.user.pk).order_by("id")
