from importlib import import_module

from django.apps import AppConfig, apps
from django.core.signals import request_started
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _


class McpPaginationConfig(AppConfig):
    name = "mcp_pagination"
    verbose_name = _("MCP pagination")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        request_started.connect(
            import_module("mcp_pagination.subrequests.snapshot").capture_request
        )
        import_module("mcp_pagination.checks")
        import_module("mcp_pagination.changes.publishing")
        if apps.is_installed("oauth2_provider"):
            import_module("mcp_pagination.oauth.clients")
        autodiscover_modules("mcp")
