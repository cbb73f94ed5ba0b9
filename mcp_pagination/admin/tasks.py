"""The page that lists background tools' tasks with their progress."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from mcp_pagination.admin.base import PagesAdmin
from mcp_pagination.identity import get_app_database
from mcp_pagination.models import Task
from mcp_pagination.protocol import task_store

_TASKS_PER_PAGE = 50


class TaskAdmin(PagesAdmin):
    """The admin for `Task`. It shows no arguments and no results.

    The view permission opens it, and the change permission cancels a task.
    """

    def has_delete_permission(self, request: HttpRequest, obj: Task | None = None) -> bool:
        return False

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        task_store.prune_tasks(alias := get_app_database().alias)
        if request.method == "POST":
            if not self.has_change_permission(request):
                raise PermissionDenied
            task_id = request.POST.get("cancel", "")
            for task in task_store.get_tasks(alias).filter(pk=task_id) if task_id.isalnum() else ():
                task_store.cancel_task(task.pk, alias)
                self.log_change(request, task, _("Asked it to stop."))
                self.message_user(request, _("Asked %s to stop.") % task, messages.SUCCESS)
            return HttpResponseRedirect(request.get_full_path())
        tasks = task_store.get_tasks(alias).order_by("-created_at")
        page = Paginator(tasks, _TASKS_PER_PAGE).get_page(request.GET.get("p"))
        states = task_store.load_states(list(page), alias)
        return self.render_page(request, "tasks", _("Tasks"), page=page, states=states)
