from django.utils.html import strip_tags

OVERVIEW = "/admin/mcp_pagination/listpolicy/"
CATALOG = "/admin/mcp_pagination/switch/"
USAGE = "/admin/mcp_pagination/usage/"
CALLS = "/admin/mcp_pagination/call/"
TOKENS = "/admin/mcp_pagination/accesstoken/"
INSPECTOR = f"{OVERVIEW}inspect/"


def get_policy_url(list_name="resources/list"):
    return f"{OVERVIEW}site/{list_name}/change/"


def get_page_text(response):
    assert response.status_code == 200
    return " ".join(strip_tags(response.text.replace("<td>", " ")).split())
