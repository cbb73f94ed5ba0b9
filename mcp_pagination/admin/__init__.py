"""The admin pages. To use a custom `AdminSite`, register each model on it as below."""

from django.contrib import admin

from mcp_pagination.admin.calls import CallAdmin
from mcp_pagination.admin.catalog import SwitchAdmin
from mcp_pagination.admin.policies import ListPolicyAdmin
from mcp_pagination.admin.tasks import TaskAdmin
from mcp_pagination.admin.tokens import AccessTokenAdmin
from mcp_pagination.admin.usage import UsageAdmin
from mcp_pagination.models import AccessToken, Call, ListPolicy, Switch, Task, Usage

__all__ = [
    "AccessTokenAdmin",
    "CallAdmin",
    "ListPolicyAdmin",
    "SwitchAdmin",
    "TaskAdmin",
    "UsageAdmin",
]

admin.site.register(AccessToken, AccessTokenAdmin)
admin.site.register(Switch, SwitchAdmin)
admin.site.register(ListPolicy, ListPolicyAdmin)
admin.site.register(Usage, UsageAdmin)
admin.site.register(Call, CallAdmin)
admin.site.register(Task, TaskAdmin)
