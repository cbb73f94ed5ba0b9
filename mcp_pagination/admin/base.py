"""Base classes for the app's admins, which have custom pages and no add view."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import AdminForm
from django.core.exceptions import PermissionDenied
from django.db import connections
from django.db.models import Model
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse

from mcp_pagination.db.transactions import disable_atomic_requests


class BaseAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False


class PagesAdmin(BaseAdmin):
    def get_extra_urls(self) -> list[URLPattern]:
        return []

    def get_urls(self) -> list[URLPattern]:
        urls = [*self.get_extra_urls(), *super().get_urls()]
        for url in urls:  # A page may run middleware, which may close or switch a connection.
            url.callback = disable_atomic_requests(url.callback, connections)
        return urls

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        return HttpResponseRedirect(self.get_overview_url())

    def require_view_permission(self, request: HttpRequest) -> None:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied

    def can_view(self, request: HttpRequest, model: type[Model]) -> bool:
        """Return whether the operator may open the pages of another of the app's models."""
        site = self.admin_site
        return site.is_registered(model) and site.get_model_admin(model).has_view_permission(
            request
        )

    def get_overview_url(self) -> str:
        url_name = f"admin:mcp_pagination_{self.opts.model_name}_changelist"
        return reverse(url_name, current_app=self.admin_site.name)

    def render_page(
        self, request: HttpRequest, template_name: str, title: str, **context: Any
    ) -> HttpResponse:
        request.current_app = self.admin_site.name
        context |= {
            **self.admin_site.each_context(request),
            "title": title,
            "opts": self.opts,
            "can_change": self.has_change_permission(request),
            "can_delete": self.has_delete_permission(request),
        }
        return TemplateResponse(request, f"admin/mcp_pagination/{template_name}.html", context)


def build_admin_form(form: BaseForm, *sections: tuple[str | None, list[str]]) -> AdminForm:
    fieldsets: Any = [(title, {"fields": names}) for title, names in sections if names]
    return AdminForm(form, fieldsets, {})  # type: ignore[arg-type]
