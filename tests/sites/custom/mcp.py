from mcp_pagination import ResourceSource, server
from tests.sites.custom.models import Member


@server.register
class Members(ResourceSource):
    model = Member
    uri = "members://{id}"
    name = text = "{handle}"
    orderings = {"handle": ["handle"]}
    search_fields = ["handle"]

    def get_queryset(self, request):
        return Member.objects.all()
