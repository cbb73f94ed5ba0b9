"""System checks. Their ids are stable, and docs/settings.md lists them."""

from django.core.checks import CheckMessage, register

# Lazy, as only management commands run checks, and `oauth` needs an optional package.
lazy import mcp_pagination.checks.catalog as catalog_checks
lazy import mcp_pagination.checks.oauth as oauth_checks
lazy import mcp_pagination.checks.project as project_checks
lazy from mcp_pagination.servers import get_servers


@register("mcp_pagination")
def check_servers(**kwargs: object) -> list[CheckMessage]:
    servers = get_servers().values()
    messages = [*project_checks.check_settings(), *project_checks.check_urls()]
    for server in servers:
        messages += [
            *project_checks.check_access_policy(server),
            *catalog_checks.check_catalog(server),
        ]
    if policies := [
        server.access_policy for server in servers if project_checks.uses_oauth(server)
    ]:
        messages += oauth_checks.check_oauth(
            {scope for policy in policies for scope in policy.required_scopes}
        )
    return messages


@register("mcp_pagination", deploy=True)
def check_task_backend(**kwargs: object) -> list[CheckMessage]:
    return list(project_checks.check_task_backend())
